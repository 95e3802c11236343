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
    const auto load = [&](Value first) {
      const Value stored = cast(f32, x.load({row, first}, tiling.tile));
      return p.dequantize ? stored * inverse_scale : stored;
    };
    Value values = load(column);
    if (p.gelu) values = gelu(values);
    if (p.swiglu) values = swiglu(values, load(column + p.columns));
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

}  // namespace

std::vector<Candidate> candidates(const Cast& problem, const Target& target) {
  require_float_matrix(Cast::kName, problem.columns, problem.input);
  require_floats(Cast::kName, problem.output);
  require(problem.plain_copy || problem.transposed_copy, "a cast must write at least one copy");
  require(!problem.gelu || !problem.swiglu, "a cast takes gelu or swiglu, not both");
  auto tilings = (problem.transposed_copy ? square_tilings : wide_tilings)(target, problem.columns);
  // The last has the fewest elements a thread, which leaves an activation its registers.
  if ((problem.gelu || problem.swiglu) && problem.transposed_copy) std::ranges::reverse(tilings);
  return kernel_candidates(cast_kernel, problem, tilings);
}

std::vector<Candidate> candidates(const TransposeMatrix& problem, const Target& target) {
  require_float_matrix(TransposeMatrix::kName, problem.columns, problem.element);
  return kernel_candidates(transpose_kernel, problem, square_tilings(target, problem.columns));
}

}  // namespace octile::ops
