#pragma once

#include <compare>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "octile/compiler/ir/types.h"

namespace octile::layout {

struct Coordinate {
  int row = 0;
  int column = 0;

  [[nodiscard]] int operator[](int axis) const { return axis == 0 ? row : column; }
  [[nodiscard]] Coordinate transposed() const { return {column, row}; }
  Coordinate operator+(Coordinate other) const { return {row + other.row, column + other.column}; }
  Coordinate operator-(Coordinate other) const { return {row - other.row, column - other.column}; }
  // The corner of the block around it, in a tile that is cut into blocks of this shape.
  [[nodiscard]] Coordinate start_of(ir::Shape block) const {
    return {row - row % block.rows, column - column % block.columns};
  }
  auto operator<=>(const Coordinate&) const = default;
};

constexpr ir::Shape run_along(int axis, int length) {
  return {axis == 0 ? length : 1, axis == 0 ? 1 : length};
}

// One digit of a mixed-radix register or thread number: each of its units moves by `step`.
struct Digit {
  int size;
  Coordinate step;
};

inline constexpr int kLaneBits = 5;

// The K dimension of one mma.sync or wgmma.
inline constexpr int kMmaDepthBytes = 32;

// The most elements that one instruction moves.
constexpr int widest_vector(DType element) { return 16 / size_of(element); }

// Which thread and register holds which element of a tile. An element's coordinate is the sum of
// its register's offset and of a step for each set bit of its thread's number.
//
// A bit whose step is zero makes copies. Coordinates may run past the shape, which is how any shape
// fits any number of threads; those registers hold nothing.
class RegisterLayout {
 public:
  // Digits come least significant first. A thread digit's size is a power of two.
  RegisterLayout(ir::Shape shape, const std::vector<Digit>& registers,
                 const std::vector<Digit>& threads);

  // Every thread holds the one element.
  static RegisterLayout scalar(int warps);
  // Each thread holds runs of up to `vector` columns, and neighbouring lanes neighbouring runs.
  // With `both_ways` it holds runs of rows as well, so that the transpose is as easy to store.
  static RegisterLayout blocked(ir::Shape shape, int warps, int vector, bool both_ways = false);
  // The same for axis 1, and for axis 0 with runs of rows.
  static RegisterLayout blocked_along(int axis, ir::Shape shape, int warps, int vector);
  // Runs of exactly 16 bytes, as cp.async takes them, even if that leaves threads idle.
  static RegisterLayout of_copy(const ir::Type& tile, int warps);
  // The tensor cores' result, and their 16-bit left operand. Each warp takes 16 rows at a time.
  static RegisterLayout accumulator(ir::Shape shape, int warps);
  // Their 8-bit left operand.
  static RegisterLayout byte_operand(ir::Shape shape, int warps);

  [[nodiscard]] ir::Shape shape() const { return shape_; }
  [[nodiscard]] int size() const { return static_cast<int>(registers_.size()); }
  [[nodiscard]] int warps() const { return 1 << (thread_bits_.size() - kLaneBits); }
  [[nodiscard]] const std::vector<Coordinate>& registers() const { return registers_; }
  [[nodiscard]] const std::vector<Coordinate>& thread_bits() const { return thread_bits_; }

  [[nodiscard]] Coordinate thread_offset(int thread) const;
  // The register at an offset, or -1.
  [[nodiscard]] int find(Coordinate offset) const;
  // Whether some thread's register at this offset is past the shape along `axis`.
  [[nodiscard]] bool overhangs(Coordinate offset, int axis) const;
  // The registers in groups of `length` neighbouring, aligned columns, if they all fall in such.
  [[nodiscard]] std::optional<std::vector<std::vector<int>>> runs(int length) const;
  // The longest such groups, up to `limit`, a power of two.
  [[nodiscard]] std::vector<std::vector<int>> longest_runs(int limit) const;
  // How many neighbouring columns a warp covers with one run of `length` in each lane.
  [[nodiscard]] int warp_run(int length) const;
  // Whether elements that differ along `axis` alone may lie in different warps.
  [[nodiscard]] bool spans_warps(int axis) const;

  [[nodiscard]] RegisterLayout transposed() const;
  // For an operand that is broadcast to this layout, or a reduction of it: `shape` is 1 on the
  // axes that go.
  [[nodiscard]] RegisterLayout collapsed(ir::Shape shape) const;
  // The reverse, for a row: the threads that held copies of it now hold different rows.
  [[nodiscard]] RegisterLayout stacked(int rows) const;
  // Of a thread's registers in one block, whose sides are powers of two, only the first is kept:
  // that at `offset.start_of(block)`.
  [[nodiscard]] RegisterLayout thinned(ir::Shape block) const;
  // The layout in which a slice needs no data to move, if there is one.
  [[nodiscard]] std::optional<RegisterLayout> sliced(Coordinate origin, ir::Shape shape) const;
  // For each register of `other`, the one here that holds its element moved by `shift`; empty if
  // some element is in another thread.
  [[nodiscard]] std::optional<std::vector<int>> renaming(const RegisterLayout& other,
                                                         Coordinate shift = {}) const;

  bool operator==(const RegisterLayout&) const = default;

 private:
  RegisterLayout(ir::Shape shape, std::vector<Coordinate> registers, std::vector<Coordinate> bits);

  ir::Shape shape_;
  std::vector<Coordinate> registers_, thread_bits_;
  std::vector<int> by_offset_;  // register numbers, sorted
};

using LayoutPointer = std::shared_ptr<const RegisterLayout>;

inline LayoutPointer share(RegisterLayout layout) {
  return std::make_shared<const RegisterLayout>(std::move(layout));
}

}  // namespace octile::layout
