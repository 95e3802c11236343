#include "octile/compiler/layout/shared_layout.h"

#include "octile/compiler/support/arithmetic.h"

namespace octile::layout {

SharedLayout SharedLayout::of_buffer(const ir::Type& tile) {
  const int row_bytes = tile.shape.columns * size_of(tile.element);
  const int swizzle = power_of_two_factor(row_bytes, 128);
  if (swizzle >= 32 && tile.shape.rows % kSwizzleRows == 0) return {tile, swizzle, true};
  return {tile, row_bytes, false};
}

SharedLayout SharedLayout::padded(const ir::Type& tile) {
  const int row_bytes = tile.shape.columns * size_of(tile.element);
  if (row_bytes < 16) return {tile, row_bytes, false};
  return {tile, round_up(row_bytes, 16) | 16, false};
}

int SharedLayout::panel_columns() const {
  return swizzled_ ? pitch_ / size_of(tile_.element) : tile_.shape.columns;
}

int SharedLayout::alignment() const { return swizzled_ ? kSwizzleRows * pitch_ : 128; }

int SharedLayout::bytes() const {
  return round_up(tile_.shape.columns / panel_columns() * panel_bytes(), alignment());
}

int SharedLayout::linear_offset(Coordinate at) const {
  const int byte = at.column * size_of(tile_.element);
  if (!swizzled_) return at.row * pitch_ + byte;
  return byte / pitch_ * panel_bytes() + at.row * pitch_ + byte % pitch_;
}

int SharedLayout::offset(Coordinate at) const {
  const int linear = linear_offset(at);
  return linear ^ (linear >> 3 & swizzle_mask());
}

}  // namespace octile::layout
