#pragma once

#include <array>

#include "octile/compiler/ir/kernel.h"
#include "octile/compiler/ir/target.h"
#include "octile/compiler/nvptx/tile.h"

namespace octile::nvptx {

// The warps that Hopper gives a product, or a share of the registers, together.
inline constexpr int kWarpgroup = 4;

// A coordinate that is known at run time.
struct Position {
  Reg row, column;

  [[nodiscard]] Reg operator[](int axis) const { return axis == 0 ? row : column; }
  [[nodiscard]] Position transposed() const { return {column, row}; }
};

// The hardware threads that run one logical thread.
class Threads {
 public:
  struct Place {
    int warps;
    Reg warp, lane;  // the warp counts from the logical thread's first
    Reg barrier;     // its own named barrier
    Reg scratch;     // shared memory for the compiler's own exchanges
  };

  Threads(Emitter& emitter, const ir::Kernel& kernel, const Target& target, const Place& place)
      : emitter_(emitter), kernel_(kernel), target_(target), place_(place) {}

  [[nodiscard]] Emitter& emitter() const { return emitter_; }
  [[nodiscard]] const ir::Kernel& kernel() const { return kernel_; }
  [[nodiscard]] const Target& target() const { return target_; }
  [[nodiscard]] int warps() const { return place_.warps; }
  [[nodiscard]] Reg warp() const { return place_.warp; }
  [[nodiscard]] Reg lane() const { return place_.lane; }
  [[nodiscard]] Reg index() const { return place_.warp * ir::kWarpSize + place_.lane; }

  // The sum of `steps` over the set bits of this thread's index.
  [[nodiscard]] Position position(const std::vector<Coordinate>& steps) const;
  [[nodiscard]] Position position(const RegisterLayout& layout) const {
    return position(layout.thread_bits());
  }
  // Whether the register at `offset` is within the tile's shape.
  [[nodiscard]] Reg holds(const RegisterLayout& layout, Coordinate offset, int axis) const;
  [[nodiscard]] Reg holds(const RegisterLayout& layout, Coordinate offset) const {
    return holds(layout, offset, 0) & holds(layout, offset, 1);
  }
  // True in one of the threads that hold copies of the same elements.
  [[nodiscard]] Reg owns(const RegisterLayout& layout) const;

  void sync() const;
  // Runs `body` in one thread, always the same. Hopper only.
  void in_leader(const Emitter::Body& body) const;
  // The value that the lane `this lane ^ mask` holds.
  [[nodiscard]] Reg exchange(DType type, Reg value, int mask) const;

  // Waits until the scratch memory's last use is over, and returns its address.
  Reg claim_scratch(int bytes);
  // Runs `body` with at least the first `bytes` of the scratch memory set aside.
  void reserving_scratch(int bytes, const Emitter::Body& body);
  [[nodiscard]] int scratch_bytes() const { return scratch_bytes_; }

 private:
  Emitter& emitter_;
  const ir::Kernel& kernel_;
  const Target& target_;
  Place place_;
  int scratch_bytes_ = 0, reserved_bytes_ = 0;
};

}  // namespace octile::nvptx
