#pragma once

#include <optional>
#include <string>

#include "octile/compiler/ir/builder.h"

namespace octile::ops {

// What takes `amax` to the top of `format`, or 1 if it is zero or not finite.
ir::Value scale_to_fill(DType format, ir::Value amax);
// The two halves of that, for a limit of any size.
ir::Value gives_a_scale(ir::Value amax);
ir::Value scale_for(ir::Value amax, const ir::Operand& limit);

// The scaling state of one FP8 tensor, as the kernel that produces the tensor sees it. It declares
// four parameters of one element each:
//   <name>_scale          f32, read: what values are multiplied by
//   <name>_inverse_scale  f32, written: what the FP8 tensor must be multiplied by
//   <name>_amax           f32, raised to the largest magnitude, before scaling
//   <name>_non_finite     i32, set to 1 instead if there was an infinity or a NaN
class ScalingSlot {
 public:
  ScalingSlot(ir::Builder& k, const std::string& name);

  [[nodiscard]] ir::Value scale() const;
  // Scales and saturates f32 `values`, and records their amax.
  [[nodiscard]] ir::Value quantize(DType format, ir::Value values) const;
  // For a kernel that keeps a running amax over many tiles. Also writes the inverse scale.
  void record(ir::Value amax) const;

 private:
  ir::Global scale_, inverse_scale_, amax_, non_finite_;
};

// Scales many tiles for FP8, and records their amax once, at the end. Until then it keeps a maximum
// for each of a tile's `rows` rows, or with 1 for the whole tile.
class RunningCast {
 public:
  RunningCast(ir::Builder& k, const ScalingSlot& slot, int rows);

  // Counts the first `real_rows` of the tile, or all of them, towards the amax.
  void record(ir::Value tile, std::optional<ir::Value> real_rows = {}) const;
  [[nodiscard]] ir::Value scale(ir::Value tile) const;
  // Both at once.
  [[nodiscard]] ir::Value scale(ir::Value tile, ir::Value real_rows) const;
  void finish() const;

 private:
  ScalingSlot slot_;
  ir::Value scale_;
  ir::Variable amax_;
};

}  // namespace octile::ops
