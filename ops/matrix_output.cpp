#include "octile/ops/matrix_output.h"

#include <algorithm>

#include "octile/compiler/ir/functions.h"

namespace octile::ops {

using namespace ir;

MatrixOutput::MatrixOutput(Builder& k, const Tiling& tiling, DType element, int columns,
                           Orientation orientation, const BlockScaling& blocks)
    : plain_(orientation == Orientation::transposed
                 ? std::nullopt
                 : std::optional(k.output("y", element, {dynamic, columns}))),
      transposed_(orientation == Orientation::plain
                      ? std::nullopt
                      : std::optional(k.output("y_transposed", element, {columns, dynamic}))),
      quantizer_(TileQuantizer(k, "y", element, blocks, orientation)
                     .start(tiling.tile, /*amax_by_row=*/tiling.tile.rows == tiling.warps)) {}

void MatrixOutput::store(Value row, Value column, Value values,
                         const std::optional<Value>& columns) const {
  quantizer_.write(values, {row, column}, [&](Value elements, bool is_transposed) {
    if (!is_transposed)
      return (columns ? plain_->masked(*columns) : *plain_).store({row, column}, elements);
    (columns ? transposed_->masked(transpose(*columns)) : *transposed_)
        .store({column, row}, transpose(elements));
  });
  quantizer_.record(values);
}

std::vector<Tiling> square_tilings(const Target& target, int columns) {
  if (target.is_cpu()) return {interpreter_tiling(std::min(columns, 128))};
  const Tiling small = block_tiling(target, columns, {64, 128}, 4);
  const Tiling large = block_tiling(target, columns, {128, 128}, 8);
  // Measured on an H100: wide matrices gain from longer runs in the transposed copy.
  return {columns > 2048 ? large : small, small, large, block_tiling(target, columns, {128, 64}, 4),
          block_tiling(target, columns, {64, 128}, 8)};
}

std::vector<Tiling> scale_block_tilings(const Target& target, BlockShape block) {
  constexpr int kPerThread = 64;  // 8 by 8, so that both copies are stored straight from registers
  const Shape tile{block.columns, block.columns};
  const int warps = std::max(tile.size() / (kPerThread * kWarpSize), 1);
  if (target.is_cpu()) return {{tile, warps, interpreter_tiling(tile.columns).programs}};
  return {{tile, warps, kProgramPerTile, 2}, {tile, 2 * warps, kProgramPerTile, 1}};
}

}  // namespace octile::ops
