#include "octile/ops/column_sums.h"

#include "octile/compiler/ir/functions.h"
#include "octile/ops/tiling.h"

namespace octile::ops {
namespace {

using namespace ir;

// Hands the sums of this program's rows to `keep`.
Kernel column_sums_kernel(const std::string& input, DType element, int columns,
                          const Tiling& tiling,
                          const std::function<void(Builder&, Value column, Value sums)>& keep) {
  Builder k("column_sums", tiling.options());
  const Global x = k.input(input, element, {dynamic, columns});

  const Value column = assign_strips(k, tiling, x.extent(0), columns);
  const Variable sums = k.variable(k.full({f32, tiling.tile}, 0.0F));
  for_each_tile_in_strip(k, tiling, x.extent(0), [&](Value row) {
    sums.set(sums + cast(f32, x.load({row, column}, tiling.tile)));
  });
  keep(k, column, sum(sums, 0));
  return k.finish();
}

Plan column_sums_plan(const ColumnSums& p, const Tiling& tiling) {
  const auto add = [&](Builder& k, Value column, Value sums) {
    k.inout("column_sums", f32, {p.columns}).atomic(Combiner::add, {column}, sums);
  };
  if (!p.deterministic) return plan_of(column_sums_kernel("x", p.element, p.columns, tiling, add));

  // Each program keeps its sums, and then one program adds up each strip.
  const auto store = [&](Builder& k, Value column, Value sums) {
    k.output("partials", f32, {dynamic, p.columns}).store({k.program_id(1), column}, sums);
  };
  const auto extents = [=](std::span<const Argument> arguments) {
    const std::int64_t rows = tensor_argument(arguments, "x").extents[0];
    return std::vector<std::int64_t>{programs_per_strip(tiling, rows, p.columns), p.columns};
  };
  return {{column_sums_kernel("x", p.element, p.columns, tiling, store),
           column_sums_kernel("partials", f32, p.columns, {.tile = {128, 32}, .warps = 8}, add)},
          {{"partials", f32, extents}}};
}

}  // namespace

std::vector<Candidate> candidates(const ColumnSums& problem, const Target& target) {
  require_float_matrix(ColumnSums::kName, problem.columns, problem.element);
  return tiled_candidates(wide_tilings(target, problem.columns), [problem](const Tiling& tiling) {
    return column_sums_plan(problem, tiling);
  });
}

}  // namespace octile::ops
