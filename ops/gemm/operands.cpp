#include "octile/ops/gemm/operands.h"

#include "octile/compiler/ir/functions.h"

namespace octile::ops::gemm {

using namespace ir;
using Source = schedule::Pipeline<Job>::Source;

Index in_group(bool has_axis, Value group, Index at) {
  if (has_axis) at.insert(at.begin(), group);
  return at;
}

Builder::Extents with_groups(bool has_axis, int rank) {
  Builder::Extents extents(rank + static_cast<int>(has_axis), dynamic);
  return extents;
}

Operands::Operands(Builder& k, const GemmProblem& problem, const Config& config)
    : p_(problem),
      config_(config),
      a_(k.input("a", p_.a, {dynamic, dynamic})),
      b_(k.input("b", p_.b, with_groups(p_.groups_rows(), 2))) {
  if (!p_.block_scaled) return;
  a_scales_ = k.input("a_inverse_scale", f32, {dynamic, dynamic});
  b_scales_ = k.input("b_inverse_scale", f32, with_groups(p_.groups_rows(), 2),
                      p_.b_row_scales ? kDefaultAlignment : size_of(f32));
}

TileScheduler::Size Operands::size() const {
  const int b_rows = static_cast<int>(p_.groups_rows()) + static_cast<int>(p_.b_transposed);
  return {a_.extent(p_.a_transposed ? 1 : 0), b_.extent(b_rows),
          a_.extent(p_.a_transposed ? 0 : 1)};
}

std::vector<Source> Operands::sources() const {
  const int depth = config_.depth;
  const auto factor = [=](const Global& tensor, int rows, Value Job::* row, bool transposed,
                          bool grouped, bool multicast) {
    const auto origin = [=](const Job& job, Value step) {
      const Value term = job.first_term + step * depth;
      return in_group(grouped, job.group,
                      transposed ? Index{term, job.*row} : Index{job.*row, term});
    };
    return Source{tensor, transposed ? Shape{depth, rows} : Shape{rows, depth}, origin, multicast};
  };
  const auto row_scales = [=](const Global& tensor, int rows, Value Job::* row) {
    return Source{tensor, {1, rows}, [=](const Job& job, Value step) {
                    return Index{job.first_term / kScaleBlock + step, job.*row};
                  }};
  };

  const auto [rows, columns] = config_.tile;
  std::vector<Source> sources = {
      factor(a_, rows, &Job::row, p_.a_transposed, false, config_.multicast == Multicast::a),
      factor(b_, columns, &Job::column, p_.b_transposed, p_.groups_rows(),
             config_.multicast == Multicast::b)};
  if (p_.block_scaled) sources.push_back(row_scales(*a_scales_, rows, &Job::row));
  if (p_.b_row_scales) sources.push_back(row_scales(*b_scales_, columns, &Job::column));
  return sources;
}

Factors Operands::factors(const std::vector<SharedTile>& stage, const Job& job, Value step,
                          Value top) const {
  Factors factors{
      (p_.a_transposed ? stage[0].transposed() : stage[0]).rows(top, config_.share().rows),
      p_.b_transposed ? stage[1] : stage[1].transposed()};
  if (!p_.block_scaled) return factors;
  factors.scaling = [=, this](const Block& block) -> Scaling {
    const Shape shape = block.sum.type().shape;
    const Value of_rows = stage[2].columns(top + block.row, shape.rows).transposed().load();
    if (p_.b_row_scales) {
      const Value of_columns = stage[3].columns(block.column, shape.columns).load();
      return [=](Value product) { return product * of_rows * of_columns; };
    }
    const Value of_block = b_scales_->load(
        in_group(p_.groups_rows(), job.group,
                 {(job.column + block.column) / kScaleBlock, job.first_term / kScaleBlock + step}));
    return [=](Value product) { return product * (of_rows * of_block); };
  };
  return factors;
}

}  // namespace octile::ops::gemm
