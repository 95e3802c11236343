#pragma once

#include <optional>

#include "octile/ops/tile_quantizer.h"
#include "octile/ops/tiling.h"

namespace octile::ops {

// A plain kernel's result in any format: `y` [rows, columns], `y_transposed`, or both, with the
// scales of the TileQuantizer "y".
class MatrixOutput {
 public:
  // With `blocks`, the tiling is one of scale_block_tilings.
  MatrixOutput(ir::Builder& k, const Tiling& tiling, DType element, int columns,
               Orientation orientation, const BlockScaling& blocks = {});

  // `values` is f32, and zero outside the matrix. `columns` is a row that masks its columns, and it
  // is zero outside those too.
  void store(ir::Value row, ir::Value column, ir::Value values,
             const std::optional<ir::Value>& columns = {}) const;
  // Ends the program's stores.
  void finish() const { quantizer_.finish(); }

 private:
  std::optional<ir::Global> plain_, transposed_;
  TileQuantizer quantizer_;
};

// With 8 by 8 elements a thread, both orientations are stored straight from registers.
std::vector<Tiling> square_tilings(const Target& target, int columns);
// Square tiles that hold whole blocks of both copies.
std::vector<Tiling> scale_block_tilings(const Target& target, BlockShape block);

}  // namespace octile::ops
