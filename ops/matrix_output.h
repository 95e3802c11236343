#pragma once

#include <optional>

#include "octile/ops/scaling_slot.h"
#include "octile/ops/tiling.h"

namespace octile::ops {

// A kernel's result `y`, [rows, columns] of any float type, and perhaps `y_transposed`. An FP8
// result is scaled by the ScalingSlot "y", which gets its amax.
class MatrixOutput {
 public:
  MatrixOutput(ir::Builder& k, const Tiling& tiling, DType element, int columns,
               bool transposed_copy);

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

  ir::Global y_;
  std::optional<ir::Global> transposed_;
  std::optional<Scaled> scaled_;
};

}  // namespace octile::ops
