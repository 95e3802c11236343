#include "octile/ops/cast.h"

#include <algorithm>

#include "octile/compiler/ir/functions.h"
#include "octile/ops/matrix_output.h"

namespace octile::ops {
namespace {

using namespace ir;

// With 8 by 8 elements a thread, both orientations are stored straight from registers.
std::vector<Tiling> square_tilings(const Target& target, int columns) {
  if (target.is_cpu()) return {interpreter_tiling(std::min(columns, 128))};
  return {block_tiling(target, columns, {64, 128}, 4), block_tiling(target, columns, {128, 128}, 8),
          block_tiling(target, columns, {128, 64}, 4), block_tiling(target, columns, {64, 64}, 2)};
}

std::vector<Tiling> wide_tilings(const Target& target, int columns) {
  if (target.is_cpu()) return {interpreter_tiling(std::min(columns, 1024))};
  return {block_tiling(target, columns, {16, 256}, 4), block_tiling(target, columns, {32, 256}, 8),
          block_tiling(target, columns, {32, 256}, 4)};
}

Kernel cast_kernel(const Cast& p, const Tiling& tiling) {
  Builder k("cast", tiling.options());
  const Global x = k.input("x", p.input, {dynamic, p.columns});
  const MatrixOutput y(k, tiling, p.output, p.columns, p.transposed_copy);

  const Value column = assign_strips(k, tiling, x.extent(0), p.columns);
  const Variable sums = k.variable(k.full({f32, {1, tiling.tile.columns}}, 0.0F));
  for_each_tile_in_strip(k, tiling, x.extent(0), [&](Value row) {
    const Value values = cast(f32, x.load({row, column}, tiling.tile));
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

Kernel column_sums_kernel(const ColumnSums& p, const Tiling& tiling) {
  Builder k("column_sums", tiling.options());
  const Global x = k.input("x", p.element, {dynamic, p.columns});
  const Global result = k.inout("column_sums", f32, {p.columns});

  const Value column = assign_strips(k, tiling, x.extent(0), p.columns);
  const Variable sums = k.variable(k.full({f32, tiling.tile}, 0.0F));
  for_each_tile_in_strip(k, tiling, x.extent(0), [&](Value row) {
    sums.set(sums + cast(f32, x.load({row, column}, tiling.tile)));
  });
  result.atomic(Combiner::add, {column}, sum(sums, 0));
  return k.finish();
}

}  // namespace

std::vector<Candidate> candidates(const Cast& problem, const Target& target) {
  require_float_matrix(Cast::kName, problem.columns, problem.input);
  require_float_matrix(Cast::kName, problem.columns, problem.output);
  const auto tilings = problem.transposed_copy ? square_tilings : wide_tilings;
  return tiled_candidates(tilings(target, problem.columns), [problem](const Tiling& tiling) {
    return plan_of(cast_kernel(problem, tiling));
  });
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
    return plan_of(column_sums_kernel(problem, tiling));
  });
}

}  // namespace octile::ops
