#include "octile/compiler/layout/register_layout.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <set>

#include "octile/compiler/ir/kernel.h"
#include "octile/compiler/support/arithmetic.h"

namespace octile::layout {

using ir::kWarpSize;
using ir::Shape;

namespace {

using Offsets = std::vector<Coordinate>;

Offsets enumerate(const std::vector<Digit>& digits) {
  Offsets offsets(1);
  for (const Digit& digit : digits) {
    const std::size_t lower = offsets.size();
    for (std::size_t i = lower; i < lower * digit.size; ++i) {
      offsets.push_back(offsets[i - lower] + digit.step);
    }
  }
  return offsets;
}

Offsets split_into_bits(const std::vector<Digit>& digits) {
  Offsets bits;
  for (const Digit& digit : digits) {
    for (int unit = 1; unit < digit.size; unit *= 2) {
      bits.push_back({digit.step.row * unit, digit.step.column * unit});
    }
  }
  return bits;
}

struct Blocking {
  int vector, across;  // columns in a run, and threads along a row
};

// Trades idle registers against narrow accesses, and keeps a row within a warp where that is free.
Blocking choose_blocking(Shape shape, int threads, int widest, bool both_ways) {
  Blocking best{};
  double best_cost = std::numeric_limits<double>::infinity();
  for (int vector = widest; vector >= 1; vector /= 2) {
    for (int across = 1; across <= threads; across *= 2) {
      const int runs = ceil_div(shape.columns, vector * across);
      const double registers = 1.0 * runs * vector * ceil_div(shape.rows, threads / across);
      double cost = registers * (1 + 0.6 * (1.0 * widest / vector - 1));
      if (runs > 1) cost *= 1 + 0.6 / std::min(across, kWarpSize);
      if (both_ways) cost *= runs > 1 ? 1.1 : 1;
      if (across > kWarpSize) cost *= 1 + 0.001 * across / kWarpSize;
      if (cost < best_cost) {
        best = {vector, across};
        best_cost = cost;
      }
    }
  }
  return best;
}

// The tensor cores' fragment, with `run` columns in each lane.
RegisterLayout fragment(Shape shape, int warps, int run) {
  const int rows = 16 * warps;
  return RegisterLayout(
      shape,
      {Digit{run, {0, 1}}, Digit{2, {8, 0}}, Digit{ceil_div(shape.columns, 4 * run), {0, 4 * run}},
       Digit{ceil_div(shape.rows, rows), {rows, 0}}},
      {Digit{4, {0, run}}, Digit{8, {1, 0}}, Digit{warps, {16, 0}}});
}

}  // namespace

RegisterLayout::RegisterLayout(Shape shape, const std::vector<Digit>& registers,
                               const std::vector<Digit>& threads)
    : RegisterLayout(shape, enumerate(registers), split_into_bits(threads)) {}

RegisterLayout::RegisterLayout(Shape shape, Offsets registers, Offsets bits)
    : shape_(shape),
      registers_(std::move(registers)),
      thread_bits_(std::move(bits)),
      by_offset_(registers_.size()) {
  std::iota(by_offset_.begin(), by_offset_.end(), 0);
  std::ranges::sort(by_offset_, {}, [&](int index) { return registers_[index]; });
}

RegisterLayout RegisterLayout::scalar(int warps) {
  return {{}, Offsets(1), split_into_bits({{warps * kWarpSize, {}}})};
}

RegisterLayout RegisterLayout::blocked(Shape shape, int warps, int vector, bool both_ways) {
  if (shape.is_scalar()) return scalar(warps);
  const int threads = warps * kWarpSize;
  const auto [run, across] = choose_blocking(shape, threads, vector, both_ways);
  const int down = threads / across;
  const int rows = ceil_div(shape.rows, down);
  const int row_run = both_ways ? power_of_two_factor(rows, 16) : 1;
  // Eight lanes along and four down fill whole 32-byte sectors in both directions.
  const int first = both_ways ? std::min(across, 8) : across;
  return RegisterLayout(
      shape,
      {Digit{run, {0, 1}}, Digit{row_run, {1, 0}},
       Digit{ceil_div(shape.columns, run * across), {0, run * across}},
       Digit{rows / row_run, {row_run * down, 0}}},
      {Digit{first, {0, run}}, Digit{down, {row_run, 0}}, Digit{across / first, {0, run * first}}});
}

RegisterLayout RegisterLayout::blocked_along(int axis, Shape shape, int warps, int vector) {
  return axis == 0 ? blocked(shape.transposed(), warps, vector).transposed()
                   : blocked(shape, warps, vector);
}

RegisterLayout RegisterLayout::of_copy(const ir::Type& tile, int warps) {
  const auto [rows, columns] = tile.shape;
  const int vector = widest_vector(tile.element), threads = warps * kWarpSize;
  const int across = power_of_two_factor(ceil_div(columns, vector), threads),
            down = threads / across;
  return RegisterLayout(
      tile.shape,
      {Digit{vector, {0, 1}}, Digit{ceil_div(columns, vector * across), {0, vector * across}},
       Digit{ceil_div(rows, down), {down, 0}}},
      {Digit{across, {0, vector}}, Digit{down, {1, 0}}});
}

RegisterLayout RegisterLayout::accumulator(Shape shape, int warps) {
  return fragment(shape, warps, 2);
}

RegisterLayout RegisterLayout::byte_operand(Shape shape, int warps) {
  return fragment(shape, warps, 4);
}

Coordinate RegisterLayout::thread_offset(int thread) const {
  Coordinate offset;
  for (std::size_t bit = 0; bit < thread_bits_.size(); ++bit) {
    if ((thread >> bit & 1) != 0) offset = offset + thread_bits_[bit];
  }
  return offset;
}

int RegisterLayout::find(Coordinate offset) const {
  const auto found =
      std::ranges::lower_bound(by_offset_, offset, {}, [&](int i) { return registers_[i]; });
  return found != by_offset_.end() && registers_[*found] == offset ? *found : -1;
}

bool RegisterLayout::overhangs(Coordinate offset, int axis) const {
  return (offset + thread_offset(warps() * kWarpSize - 1))[axis] >= shape_[axis];
}

std::optional<std::vector<std::vector<int>>> RegisterLayout::runs(int length) const {
  if (std::ranges::any_of(thread_bits_, [&](Coordinate bit) { return bit.column % length != 0; })) {
    return {};
  }
  std::vector<std::vector<int>> groups;
  for (const Coordinate offset : registers_) {
    if (offset.column % length != 0) continue;
    std::vector<int>& group = groups.emplace_back();
    for (int column = 0; column < length; ++column) {
      group.push_back(find(offset + Coordinate{0, column}));
      if (group.back() < 0) return {};
    }
  }
  if (groups.size() * length != registers_.size()) return {};
  return groups;
}

std::vector<std::vector<int>> RegisterLayout::longest_runs(int limit) const {
  for (int length = limit;; length /= 2) {
    if (auto groups = runs(length)) return std::move(*groups);
  }
}

int RegisterLayout::warp_run(int length) const {
  const auto lanes = thread_bits_.begin() + kLaneBits;
  while (std::find(thread_bits_.begin(), lanes, Coordinate{0, length}) != lanes) length *= 2;
  return length;
}

bool RegisterLayout::spans_warps(int axis) const {
  return std::any_of(thread_bits_.begin() + kLaneBits, thread_bits_.end(),
                     [&](Coordinate bit) { return bit[axis] != 0; });
}

RegisterLayout RegisterLayout::transposed() const {
  const auto flipped = [](Offsets offsets) {
    for (Coordinate& offset : offsets) offset = offset.transposed();
    return offsets;
  };
  return {shape_.transposed(), flipped(registers_), flipped(thread_bits_)};
}

RegisterLayout RegisterLayout::collapsed(Shape shape) const {
  if (shape.is_scalar()) return scalar(warps());
  if (shape == shape_) return *this;
  const auto project = [&](Coordinate offset) {
    return shape.rows == shape_.rows ? Coordinate{offset.row, 0} : Coordinate{0, offset.column};
  };
  Offsets registers;
  std::set<Coordinate> seen;
  for (const Coordinate offset : registers_) {
    if (seen.insert(project(offset)).second) registers.push_back(project(offset));
  }
  Offsets bits(thread_bits_.size());
  std::ranges::transform(thread_bits_, bits.begin(), project);
  return {shape, std::move(registers), std::move(bits)};
}

RegisterLayout RegisterLayout::stacked(int rows) const {
  Offsets bits = thread_bits_, registers;
  int down = 1;
  for (Coordinate& bit : bits) {
    if (bit == Coordinate{}) bit.row = std::exchange(down, 2 * down);
  }
  for (int row = 0; row < rows; row += down) {
    for (const Coordinate offset : registers_) registers.push_back({row, offset.column});
  }
  return {{rows, shape_.columns}, std::move(registers), std::move(bits)};
}

// No register's offset shares a bit with a thread's, so adding the two never carries out of a
// block.
RegisterLayout RegisterLayout::thinned(Shape block) const {
  Offsets kept = registers_;
  std::erase_if(kept, [&](Coordinate offset) { return offset != offset.start_of(block); });
  return {shape_, std::move(kept), thread_bits_};
}

std::optional<RegisterLayout> RegisterLayout::sliced(Coordinate origin, Shape shape) const {
  for (const int axis : {0, 1}) {
    // The threads' pattern repeats at this distance, and a cut must not fall inside it.
    int period = 1;
    for (const Coordinate bit : thread_bits_) period = std::max(period, 2 * bit[axis]);
    const bool is_whole = shape[axis] == shape_[axis];
    if (!is_whole && (origin[axis] % period != 0 || shape[axis] % period != 0)) return {};
  }
  Offsets registers;
  for (const Coordinate offset : registers_) {
    const Coordinate moved = offset - origin;
    const auto is_inside = [&](int axis) {
      return shape[axis] == shape_[axis] || (moved[axis] >= 0 && moved[axis] < shape[axis]);
    };
    if (is_inside(0) && is_inside(1)) registers.push_back(moved);
  }
  return RegisterLayout(shape, std::move(registers), thread_bits_);
}

std::optional<std::vector<int>> RegisterLayout::renaming(const RegisterLayout& other,
                                                         Coordinate shift) const {
  if (thread_bits_ != other.thread_bits_) return {};
  std::vector<int> sources;
  for (const Coordinate offset : other.registers_) {
    sources.push_back(find(offset + shift));
    if (sources.back() < 0) return {};
  }
  return sources;
}

}  // namespace octile::layout
