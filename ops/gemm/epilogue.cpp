#include "octile/ops/gemm/epilogue.h"

#include <algorithm>

#include "octile/compiler/ir/functions.h"
#include "octile/ops/gemm/group_axis.h"

namespace octile::ops::gemm {

using namespace ir;

Epilogue::Epilogue(Builder& k, const GemmProblem& problem, const Parts& parts)
    : p_(problem),
      parts_(parts),
      c_(k.output("c", p_.output, with_groups(p_.grouped_k, 2))),
      scales_(declare_scales(k, p_)),
      steps_(k, p_.epilogue, {.matrices = p_.activation, .grouped = p_.groups_rows()}),
      output_(c_, p_) {
  for (const SideTensor& side : steps_.side_tensors()) {
    if (side.is_output) continue;
    for (int part = 0; part < side.parts; ++part) side_inputs_.push_back({side, part});
  }
}

std::optional<Epilogue::TensorScales> Epilogue::declare_scales(Builder& k, const GemmProblem& p) {
  if (!(is_fp8(p.a) || p.scaled) || p.block_scaled) return {};
  const auto declare = [&](const char* name) {
    return p.groups == 0 ? k.input(name, f32, {1}) : k.input(name, f32, {dynamic}, size_of(f32));
  };
  return TensorScales{declare("a_inverse_scale"), declare("b_inverse_scale")};
}

std::vector<Value> Epilogue::common_scales() const {
  if (!scales_ || p_.groups > 0) return {};
  return {scales_->a.load({0}), scales_->b.load({0})};
}

Value Epilogue::group_scale(Value group) const {
  const auto own = [&](const Global& scales) {
    return scales.load({select(scales.extent(0) == 1, 0, group)});
  };
  return own(scales_->a) * own(scales_->b);
}

Index Epilogue::origin(const SideInput& input, Value group, Value row, Value column) const {
  return input.side.origin(group, row, parts_.in_tensor(column, input.part, input.side.parts));
}

StepPlace Epilogue::place_of(const Site& site) const {
  const auto column = [&](int part, int parts) {
    return parts_.in_tensor(site.column, part, parts);
  };
  const auto without_overhang = [&](Value tile, Overhang overhang) {
    Builder& k = tile.builder();
    const auto [rows, columns] = tile.shape();
    if (overhang.rows) tile = select(k.row_indices(rows) < c_.extent(0) - site.row, tile, 0.0F);
    if (!overhang.columns) return tile;
    const Value width = parts_.width() ? *parts_.width() : c_.extent(1);
    return select(k.column_indices(columns) < width - site.column, tile, 0.0F);
  };
  const auto load = [&](const SideTensor& side, int part) {
    const Pairing pairs = p_.epilogue.pairs();
    const auto found = std::ranges::find_if(side_inputs_, [&](const SideInput& input) {
      return input.side.tensor.id() == side.tensor.id() && (pairs || input.part == part);
    });
    return site.read(found - side_inputs_.begin(), part * pairs.distance);
  };
  const auto write = [&](const SideTensor& side, int part, Value tile) {
    const Index at = origin({side, part}, site.group, site.row, site.column);
    if (side.kind == SideOperand::Kind::matrix) return site.writer.store(side.tensor, at, tile);
    side.tensor.atomic(Combiner::add, at, sum(tile, 0));
  };
  return {site.row, column, without_overhang, load, write, site.pairs};
}

Epilogue::Run::Run(const Epilogue& epilogue, Shape chunk)
    : epilogue_(epilogue), output_(epilogue.output_, chunk) {}

void Epilogue::Run::apply(Tiles product, const std::vector<Value>& scales, const Site& site) const {
  const bool is_by_group = epilogue_.scales_ && epilogue_.p_.groups > 0;
  for (const Value& scale : is_by_group ? std::vector{epilogue_.group_scale(site.group)} : scales) {
    for (Value& tile : product) tile = tile * scale;
  }
  const StepPlace place = epilogue_.place_of(site);
  const auto [results, overhang] =
      epilogue_.steps_.apply(std::move(product), {.columns = site.may_straddle}, place);

  const int parts = static_cast<int>(results.size());
  const Overhang unwanted = {.rows = overhang.rows && epilogue_.p_.c_blocks,
                             .columns = overhang.columns && epilogue_.output_.takes_amax()};
  for (int part = 0; part < parts; ++part) {
    output_.store(place.without_overhang(results[part], unwanted),
                  {site.group, site.row, place.column(part, parts)}, site.writer);
  }
  site.writer.flush();
}

int side_input_bytes(const GemmProblem& p) { return p.epilogue.bytes_read(p.activation); }

int output_bytes(const GemmProblem& p) {
  return p.epilogue.gives() * size_of(p.output) * (p.transposed_copy ? 2 : 1) +
         p.epilogue.bytes_written(p.activation);
}

bool has_fp8_epilogue(const GemmProblem& p) {
  return is_fp8(p.output) || is_fp8(p.activation) ||
         std::ranges::any_of(p.epilogue.parameters(), [&](const StepParameter& parameter) {
           return is_fp8(parameter.element(p.activation));
         });
}

}  // namespace octile::ops::gemm
