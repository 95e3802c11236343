#pragma once

#include <optional>

#include "octile/ops/scaling_slot.h"
#include "octile/ops/tiling.h"

namespace octile::ops {

enum class Orientation : std::uint8_t { plain, transposed, both };

// A kernel's result in any float type: `y` [rows, columns], `y_transposed`, or both. An FP8
// result is scaled by the ScalingSlot "y", which gets its amax.
class MatrixOutput {
 public:
  MatrixOutput(ir::Builder& k, const Tiling& tiling, DType element, int columns,
               Orientation orientation);

  // `values` is f32, and zero outside the matrix.
  void store(ir::Value row, ir::Value column, ir::Value values) const;
  // Ends the program's stores.
  void finish() const;

 private:
  struct Scaled {
    ScalingSlot slot;
    ir::Value scale;
    int axis;  // along which each tile's magnitudes are reduced at once
    ir::Variable amax;
  };

  DType element_;
  std::optional<ir::Global> plain_, transposed_;
  std::optional<Scaled> scaled_;
};

}  // namespace octile::ops
