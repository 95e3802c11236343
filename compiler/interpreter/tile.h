#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "octile/compiler/ir/types.h"

// How the interpreter holds tiles: row by row, one lane for each element. Every float is held as
// the f32 of the same value, a narrow integer as the i32, and a boolean as an i32 that is 0 or 1.
namespace octile::interpreter {

constexpr int lane_bytes(DType type) { return type == i64 ? 8 : 4; }

// Calls `use` with a zero of the lane type of `type`.
template <class Use>
auto with_lane(DType type, Use use) {
  switch (widened(type)) {
    case boolean:
    case i32: return use(std::int32_t{});
    case u32: return use(std::uint32_t{});
    case i64: return use(std::int64_t{});
    default: return use(float{});
  }
}

// Calls `use` with a zero of the type in which memory holds a narrow integer.
template <class Use>
auto with_narrow_integer(DType type, Use use) {
  switch (type) {
    case i8: return use(std::int8_t{});
    case u8: return use(std::uint8_t{});
    case i16: return use(std::int16_t{});
    default: return use(std::uint16_t{});
  }
}

// A tile or a part of one. Its steps count lanes, and one of them is 1 unless it is broadcast.
struct Window {
  std::byte* data;
  DType element;
  ir::Shape shape;
  int row_step;
  int column_step = 1;

  [[nodiscard]] std::byte* address(int row, int column) const {
    return data + (std::ptrdiff_t{row} * row_step + column * column_step) * lane_bytes(element);
  }
  template <class Lane>
  [[nodiscard]] Lane* at(int row, int column = 0) const {
    return reinterpret_cast<Lane*>(data) + std::ptrdiff_t{row} * row_step + column * column_step;
  }

  [[nodiscard]] Window part(int row, int column, ir::Shape size) const {
    return {address(row, column), element, size, row_step, column_step};
  }
  [[nodiscard]] Window transposed() const {
    return {data, element, shape.transposed(), column_step, row_step};
  }
  [[nodiscard]] Window broadcast(ir::Shape size) const {
    return {data, element, size, shape.rows == 1 ? 0 : row_step,
            shape.columns == 1 ? 0 : column_step};
  }
};

// Copies between windows of one shape, which either are the same or do not overlap.
void copy(const Window& from, const Window& to);

// Memory for tiles, aligned for any vector instruction.
class TileMemory {
 public:
  static constexpr int kAlignment = 64;

  // At least `bytes`, with unspecified contents.
  std::byte* reserve(std::size_t bytes);

 private:
  struct alignas(kAlignment) Line {
    std::byte bytes[kAlignment];
  };
  std::unique_ptr<Line[]> lines_;
  std::size_t capacity_ = 0;
};

}  // namespace octile::interpreter
