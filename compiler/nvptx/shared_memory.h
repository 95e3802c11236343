#pragma once

#include "octile/compiler/layout/shared_layout.h"
#include "octile/compiler/nvptx/access.h"
#include "octile/compiler/nvptx/threads.h"

namespace octile::nvptx {

using layout::SharedLayout;

// A tile in shared memory. `base` starts a panel and a period of the swizzle, and the tile starts
// `inset` bytes into that panel's rows.
struct Window {
  SharedLayout layout;
  Reg base;
  ir::Shape shape;  // as it is seen
  bool is_transposed = false;
  RegOrNumber inset = 0;
  // The start again, in the 16-byte units of a wgmma descriptor. Only declared buffers have it.
  Reg descriptor_address;

  [[nodiscard]] DType type() const { return layout.element(); }
  [[nodiscard]] Window transposed() const {
    return {layout, base, shape.transposed(), !is_transposed, inset, descriptor_address};
  }
  // The byte offset of an element before swizzling.
  [[nodiscard]] int linear_offset(Coordinate at) const {
    return layout.linear_offset(is_transposed ? at.transposed() : at);
  }
};

// The addresses of the elements at constant offsets from one thread's position. In a swizzled
// window an offset must have no bit in common with the position, which holds for every layout.
class WindowCursor {
 public:
  WindowCursor(const Window& window, Position position);
  [[nodiscard]] Address at(Coordinate offset) const;

 private:
  Window window_;
  Reg address_;
};

void store_shared(const Threads& threads, const Window& window, const Tile& tile);
Tile load_shared(const Threads& threads, const Window& window, const LayoutPointer& layout);

// Moves blocks of 16 rows by 32 bytes between a window and a warp's tensor-core fragments. The
// four words are the block's top left, bottom left, top right and bottom right quarters.
class FragmentMover {
 public:
  // Each warp works `warp_rows` rows further down than the one before.
  FragmentMover(const Threads& threads, const Window& window, int warp_rows);

  // Whether the window's rows are aligned as the instructions need.
  static bool suits(const Window& window);
  [[nodiscard]] Regs load(Coordinate block) const;
  void store(Coordinate block, std::span<const Reg> words) const;

 private:
  WindowCursor cursor_;
  std::string_view variant_;
};

}  // namespace octile::nvptx
