#pragma once

#include "octile/compiler/layout/register_layout.h"

namespace octile::layout {

// Where a tile's elements lie in shared memory. A swizzled tile is cut into panels `pitch` bytes
// wide, one after another, as TMA writes and wgmma reads them. Other tiles are one panel.
class SharedLayout {
 public:
  // For a declared buffer: the widest swizzle that its shape allows, or else dense rows.
  static SharedLayout of_buffer(const ir::Type& tile);
  // For the compiler's own use: rows padded so that neighbours start in different banks.
  static SharedLayout padded(const ir::Type& tile);

  [[nodiscard]] DType element() const { return tile_.element; }
  [[nodiscard]] int pitch() const { return pitch_; }
  // 32, 64 or 128, or 0 for none.
  [[nodiscard]] int swizzle_bytes() const { return swizzled_ ? pitch_ : 0; }
  [[nodiscard]] int panel_columns() const;
  [[nodiscard]] int panel_bytes() const { return tile_.shape.rows * pitch_; }
  [[nodiscard]] int alignment() const;
  // A multiple of the alignment.
  [[nodiscard]] int bytes() const;

  // The byte offset before swizzling, which is what descriptors step by.
  [[nodiscard]] int linear_offset(Coordinate at) const;
  // The offset's bits 4 to 6 that the swizzle flips with its bits 7 to 9.
  [[nodiscard]] int swizzle_mask() const { return swizzled_ ? pitch_ - 16 : 0; }
  [[nodiscard]] int offset(Coordinate at) const;

 private:
  SharedLayout(ir::Type tile, int pitch, bool swizzled)
      : tile_(tile), pitch_(pitch), swizzled_(swizzled) {}

  ir::Type tile_;
  int pitch_;
  bool swizzled_;
};

// A swizzle's pattern repeats after this many rows.
inline constexpr int kSwizzleRows = 8;
inline constexpr int kLargestBox = 256;  // of TMA, along any axis

}  // namespace octile::layout
