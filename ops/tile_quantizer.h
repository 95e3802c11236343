#pragma once

#include <functional>
#include <optional>

#include "octile/ops/quant_format.h"
#include "octile/ops/scaling_slot.h"

namespace octile::ops {

enum class Orientation : std::uint8_t { plain, transposed, both };
// Throws InputError if neither copy is wanted.
Orientation orientation_of(bool plain_copy, bool transposed_copy);

struct BlockScale {
  ir::Value scale, inverse;
};
BlockScale block_scale(const QuantFormat& format, ir::Value amax);

// Turns the f32 tiles of a kernel's result into any format, and writes their scales. FP8 with one
// scale for the tensor takes the ScalingSlot `name`. With blocks it declares
//   <name>_inverse_scale             f32 [matrices, QuantFormat::scale_extents...]
//   <name>_transposed_inverse_scale  the same for the transposed copy
//   <name>_non_finite                i32 [1], set to 1 if there is an infinity or a NaN
// A block that is all zero, or not finite, has a scale of 1.
class TileQuantizer {
 public:
  struct Place {
    ir::Value row, column;
    // Of a stack of matrices. Without it, rows count through the whole stack.
    std::optional<ir::Value> matrix;
  };
  // Takes the elements of one copy, with the tile as it was given even if `is_transposed`.
  using Store = std::function<void(ir::Value elements, bool is_transposed)>;

  TileQuantizer(ir::Builder& k, const std::string& name, DType element, const BlockScaling& blocks,
                Orientation orientation);

  // A copy for one logical thread, which must finish() it. A tile is one block wide for the plain
  // copy, and one block high for the transposed copy or 2-D blocks. With `amax_by_row` the rows'
  // maxima stay apart until the end, which spares a barrier if no row spans two warps.
  [[nodiscard]] TileQuantizer start(ir::Shape tile, bool amax_by_row) const;

  // Counts the first `real_rows` of a tile, or all of them, towards the tensor's amax.
  void record(ir::Value values, std::optional<ir::Value> real_rows = {}) const;
  // Where a block overhangs the matrix, `values` must be zero.
  void write(ir::Value values, const Place& place, const Store& store) const;
  void finish() const;

 private:
  void write_blocks(ir::Value values, const Place& place, const Store& store) const;
  void store_scales(ir::Value inverse, Place place, bool is_transposed) const;

  ir::Builder* k_;
  DType element_;
  BlockScaling blocks_;
  std::vector<bool> copies_;  // whether each is transposed

  std::optional<ScalingSlot> slot_;
  std::optional<RunningCast> running_;

  std::optional<ir::Global> plain_scales_, transposed_scales_, non_finite_;
  std::optional<ir::Variable> largest_;  // of the blocks' amaxes, to find what is not finite
};

}  // namespace octile::ops
