#include "octile/ops/cast.h"

#include <algorithm>

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/support/error.h"
#include "octile/ops/activation.h"
#include "octile/ops/matrix_output.h"

namespace octile::ops {
namespace {

using namespace ir;

// With 8 by 8 elements a thread, both orientations are stored straight from registers.
std::vector<Tiling> square_tilings(const Target& target, int columns) {
  if (target.is_cpu()) return {interpreter_tiling(std::min(columns, 128))};
  const Tiling small = block_tiling(target, columns, {64, 128}, 4);
  const Tiling large = block_tiling(target, columns, {128, 128}, 8);
  // Measured on an H100: wide matrices gain from longer runs in the transposed copy.
  return {columns > 2048 ? large : small, small, large, block_tiling(target, columns, {128, 64}, 4),
          block_tiling(target, columns, {64, 128}, 8)};
}

std::vector<Tiling> wide_tilings(const Target& target, int columns) {
  if (target.is_cpu()) return {interpreter_tiling(std::min(columns, 1024))};
  return {block_tiling(target, columns, {32, 256}, 8), block_tiling(target, columns, {16, 256}, 4),
          block_tiling(target, columns, {32, 256}, 4)};
}

Orientation orientation_of(const Cast& p) {
  if (!p.transposed_copy) return Orientation::plain;
  return p.plain_copy ? Orientation::both : Orientation::transposed;
}

Kernel cast_kernel(const Cast& p, const Tiling& tiling) {
  Builder k("cast", tiling.options());
  const Global x = k.input("x", p.input, {dynamic, p.columns * (p.swiglu ? 2 : 1)});
  const Value inverse_scale =
      p.dequantize ? k.input("x_inverse_scale", f32, {1}).load({0}) : Value();
  const MatrixOutput y(k, tiling, p.output, p.columns, orientation_of(p));

  const Value column = assign_strips(k, tiling, x.extent(0), p.columns);
  const Variable sums = k.variable(k.full({f32, {1, tiling.tile.columns}}, 0.0F));
  for_each_tile_in_strip(k, tiling, x.extent(0), [&](Value row) {
    Value values = cast(f32, x.load({row, column}, tiling.tile));
    if (p.dequantize) values = values * inverse_scale;
    if (p.gelu) values = gelu(values);
    if (p.swiglu)
      values = swiglu(values, cast(f32, x.load({row, column + p.columns}, tiling.tile)));
    y.store(row, column, values);
    if (p.column_sums) sums.set(sums + sum(values, 0));
  });
  y.finish();
  if (p.column_sums) k.inout("column_sums", f32, {p.columns}).atomic(Combiner::add, {column}, sums);
  return k.finish();
}

Kernel transpose_kernel(const TransposeMatrix& p, const Tiling& tiling) {
  Builder k("transpose", tiling.options());
  const Global x = k.input("x", p.element, {dynamic, p.columns});
  const Global y = k.output("y", p.element, {p.columns, dynamic});

  const Value column = assign_strips(k, tiling, x.extent(0), p.columns);
  for_each_tile_in_strip(k, tiling, x.extent(0), [&](Value row) {
    y.store({column, row}, transpose(x.load({row, column}, tiling.tile)));
  });
  return k.finish();
}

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
           column_sums_kernel("partials", f32, p.columns, {{128, 32}, 8, 1}, add)},
          {{"partials", f32, extents}}};
}

}  // namespace

std::vector<Candidate> candidates(const Cast& problem, const Target& target) {
  require_float_matrix(Cast::kName, problem.columns, problem.input);
  require_float_matrix(Cast::kName, problem.columns, problem.output);
  require(problem.plain_copy || problem.transposed_copy, "a cast must write at least one copy");
  auto tilings = (problem.transposed_copy ? square_tilings : wide_tilings)(target, problem.columns);
  // The last has the fewest elements a thread, which leaves an activation its registers.
  if ((problem.gelu || problem.swiglu) && problem.transposed_copy) std::ranges::reverse(tilings);
  return tiled_candidates(
      tilings, [problem](const Tiling& tiling) { return plan_of(cast_kernel(problem, tiling)); });
}

std::vector<Candidate> candidates(const TransposeMatrix& problem, const Target& target) {
  require_float_matrix(TransposeMatrix::kName, problem.columns, problem.element);
  return tiled_candidates(square_tilings(target, problem.columns), [problem](const Tiling& tiling) {
    return plan_of(transpose_kernel(problem, tiling));
  });
}

std::vector<Candidate> candidates(const ColumnSums& problem, const Target& target) {
  require_float_matrix(ColumnSums::kName, problem.columns, problem.element);
  return tiled_candidates(wide_tilings(target, problem.columns), [problem](const Tiling& tiling) {
    return column_sums_plan(problem, tiling);
  });
}

}  // namespace octile::ops
