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

std::vector<Tiling> scale_block_tilings(const Target& target, BlockShape block) {
  constexpr int kPerThread = 64;  // 8 by 8, so that both copies are stored straight from registers
  const Shape tile{block.columns, block.columns};
  const int warps = std::max(tile.size() / (kPerThread * kWarpSize), 1);
  if (target.is_cpu()) return {{tile, warps, interpreter_tiling(tile.columns).programs}};
  Tiling few = block_tiling(target, tile.columns, tile, warps);
  Tiling many = block_tiling(target, tile.columns, tile, 2 * warps);
  few.occupancy = 2, many.occupancy = 1;
  return {few, many};
}

}  // namespace octile::ops
