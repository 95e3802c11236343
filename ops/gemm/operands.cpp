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
  if (p_.b_sparse) positions_ = k.input("b_positions", i32, {dynamic, dynamic});
  if (!p_.block_scaled) return;
  a_scales_ = k.input("a_inverse_scale", f32, {dynamic, dynamic});
  b_scales_ = k.input("b_inverse_scale", f32, with_groups(p_.groups_rows(), 2),
                      p_.b_row_scales ? kDefaultAlignment : size_of(f32));
}

TileScheduler::Size Operands::size() const {
  if (p_.b_sparse) return {b_.extent(0), a_.extent(0), a_.extent(1)};
  const int b_rows = static_cast<int>(p_.groups_rows()) + static_cast<int>(p_.b_transposed);
  return {a_.extent(p_.a_transposed ? 1 : 0), b_.extent(b_rows),
          a_.extent(p_.a_transposed ? 0 : 1)};
}

std::vector<Source> Operands::sources() const {
  return p_.b_sparse ? sparse_sources() : dense_sources();
}

// With few tokens the time goes into reading `b`, which can start while memory would be idle.
int Operands::head_start(int step_bytes) const {
  constexpr int kFewTokens = 64;
  constexpr int kBytes = 96 << 10;
  return p_.m <= kFewTokens && p_.groups == 0 ? kBytes / step_bytes : 0;
}

std::vector<Source> Operands::sparse_sources() const {
  const int depth = config_.depth;
  const auto [rows, columns] = config_.tile;
  const auto term = [=](const Job& job, Value step) { return (job.first_step + step) * depth; };
  const int steps_ahead = head_start(rows * left_bytes(p_, depth));
  return {{b_,
           {rows, depth / 2},
           [=](const Job& job, Value step) {
             return Index{job.row, (job.first_step + step) * (depth / 2)};
           },
           config_.multicast == Multicast::a,
           steps_ahead},
          {a_,
           {columns, depth},
           [=](const Job& job, Value step) { return Index{job.column, term(job, step)}; },
           config_.multicast == Multicast::b},
          {*positions_,
           {depth / kTermsPerPositionWord, rows},
           [=](const Job& job, Value step) {
             return Index{term(job, step) / kTermsPerPositionWord, job.row};
           },
           false,
           steps_ahead}};
}

std::vector<Source> Operands::dense_sources() const {
  const int depth = config_.depth;
  const auto factor = [=](const Global& tensor, int rows, Value Job::* row, bool transposed,
                          bool grouped, bool multicast) {
    const auto origin = [=](const Job& job, Value step) {
      const Value term = (job.first_step + step) * depth;
      return in_group(grouped, job.group,
                      transposed ? Index{term, job.*row} : Index{job.*row, term});
    };
    return Source{tensor, transposed ? Shape{depth, rows} : Shape{rows, depth}, origin, multicast};
  };
  const auto row_scales = [=](const Global& tensor, int rows, Value Job::* row) {
    return Source{tensor, {1, rows}, [=](const Job& job, Value step) {
                    return Index{job.first_step + step, job.*row};
                  }};
  };

  const auto [rows, columns] = config_.tile;
  std::vector<Source> sources = {
      factor(a_, rows, &Job::row, p_.a_transposed, false, config_.multicast == Multicast::a),
      factor(b_, columns, &Job::column, p_.b_transposed, p_.groups_rows(),
             config_.multicast == Multicast::b)};
  sources[1].head_start = head_start(columns * depth * size_of(p_.b));
  if (p_.block_scaled) sources.push_back(row_scales(*a_scales_, rows, &Job::row));
  if (p_.b_row_scales) sources.push_back(row_scales(*b_scales_, columns, &Job::column));
  return sources;
}

Factors Operands::factors(const std::vector<SharedTile>& stage, const Job& job, Value step,
                          Value top) const {
  Factors factors{
      (p_.a_transposed ? stage[0].transposed() : stage[0]).rows(top, config_.share().rows),
      p_.b_transposed ? stage[1] : stage[1].transposed()};
  if (p_.b_sparse) factors.positions = stage[2].transposed().rows(top, config_.share().rows);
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
                 {(job.column + block.column) / kScaleBlock, job.first_step + step}));
    return [=](Value product) { return product * (of_rows * of_block); };
  };
  return factors;
}

}  // namespace octile::ops::gemm
