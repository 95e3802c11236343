#include "octile/compiler/interpreter/tile.h"

#include <cstring>

#include "octile/compiler/support/arithmetic.h"

namespace octile::interpreter {
namespace {

void copy_rows(const Window& from, const Window& to) {
  const auto [rows, columns] = to.shape;
  const std::size_t row_bytes = columns * lane_bytes(to.element);
  if (from.row_step == columns && to.row_step == columns) {
    std::memcpy(to.data, from.data, rows * row_bytes);
    return;
  }
  for (int row = 0; row < rows; ++row) {
    std::memcpy(to.address(row, 0), from.address(row, 0), row_bytes);
  }
}

void copy_lanes(const Window& from, const Window& to) {
  with_lane(to.element, [&]<class Lane>(Lane) {
    for (int row = 0; row < to.shape.rows; ++row) {
      for (int column = 0; column < to.shape.columns; ++column) {
        *to.at<Lane>(row, column) = *from.at<Lane>(row, column);
      }
    }
  });
}

// Four lanes are what every 64-bit processor can shuffle.
constexpr int kQuad = 4;
using Quad [[gnu::vector_size(16), gnu::aligned(4), gnu::may_alias]] = float;

void transpose_square(const float* from, std::ptrdiff_t from_step, float* to,
                      std::ptrdiff_t to_step) {
  const auto in = [&](int row) { return *reinterpret_cast<const Quad*>(from + row * from_step); };
  const auto out = [&](int row, Quad quad) { *reinterpret_cast<Quad*>(to + row * to_step) = quad; };
  const Quad upper_left = __builtin_shufflevector(in(0), in(1), 0, 4, 1, 5);
  const Quad upper_right = __builtin_shufflevector(in(0), in(1), 2, 6, 3, 7);
  const Quad lower_left = __builtin_shufflevector(in(2), in(3), 0, 4, 1, 5);
  const Quad lower_right = __builtin_shufflevector(in(2), in(3), 2, 6, 3, 7);
  out(0, __builtin_shufflevector(upper_left, lower_left, 0, 1, 4, 5));
  out(1, __builtin_shufflevector(upper_left, lower_left, 2, 3, 6, 7));
  out(2, __builtin_shufflevector(upper_right, lower_right, 0, 1, 4, 5));
  out(3, __builtin_shufflevector(upper_right, lower_right, 2, 3, 6, 7));
}

// `from` is contiguous down its columns, and `to` along its rows.
void copy_transposing(const Window from, const Window to) {
  const auto [rows, columns] = to.shape;
  const int whole_rows = rows - rows % kQuad;
  const int whole_columns = columns - columns % kQuad;
  for (int row = 0; row < whole_rows; row += kQuad) {
    for (int column = 0; column < whole_columns; column += kQuad) {
      transpose_square(from.at<float>(row, column), from.column_step, to.at<float>(row, column),
                       to.row_step);
    }
  }
  const auto copy_edge = [&](int row, int column, ir::Shape size) {
    copy_lanes(from.part(row, column, size), to.part(row, column, size));
  };
  copy_edge(0, whole_columns, {whole_rows, columns - whole_columns});
  copy_edge(whole_rows, 0, {rows - whole_rows, columns});
}

}  // namespace

void copy(const Window& from, const Window& to) {
  if (from.data == to.data) return;
  if (to.column_step != 1) {
    copy(from.transposed(), to.transposed());
  } else if (from.column_step == 1) {
    copy_rows(from, to);
  } else if (from.row_step == 1 && lane_bytes(to.element) == sizeof(float)) {
    copy_transposing(from, to);
  } else {
    copy_lanes(from, to);
  }
}

std::byte* TileMemory::reserve(std::size_t bytes) {
  const std::size_t lines = ceil_div(bytes, kAlignment);
  if (lines > capacity_) {
    lines_ = std::make_unique_for_overwrite<Line[]>(lines);
    capacity_ = lines;
  }
  return reinterpret_cast<std::byte*>(lines_.get());
}

}  // namespace octile::interpreter
