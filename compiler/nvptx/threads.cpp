#include "octile/compiler/nvptx/threads.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "octile/compiler/support/arithmetic.h"

namespace octile::nvptx {

Position Threads::position(const std::vector<Coordinate>& steps) const {
  const auto along = [&](int axis) {
    Reg sum = emitter_.word(0);
    for (std::size_t bit = 0, count = 1; bit < steps.size(); bit += count) {
      // Bits whose steps double are one field of the index.
      const int step = steps[bit][axis];
      for (count = 1; bit + count < steps.size() && steps[bit + count][axis] == step << count;) {
        ++count;
      }
      sum = sum + (index() >> bit & ((1 << count) - 1)) * step;
    }
    return sum;
  };
  return {along(0), along(1)};
}

Reg Threads::holds(const RegisterLayout& layout, Coordinate offset, int axis) const {
  if (!layout.overhangs(offset, axis)) return emitter_.truth(true);
  return below(position(layout)[axis], std::max(layout.shape()[axis] - offset[axis], 0));
}

Reg Threads::owns(const RegisterLayout& layout) const {
  int copy_bits = 0;
  for (std::size_t bit = 0; bit < layout.thread_bits().size(); ++bit) {
    if (layout.thread_bits()[bit] == Coordinate{}) copy_bits |= 1 << bit;
  }
  return equal(index() & copy_bits, 0);
}

void Threads::sync() const {
  if (warps() == 1) {
    emitter_.execute("bar.warp.sync -1;");
  } else {
    emitter_.execute(fmt::format("bar.sync $0, {};", warps() * ir::kWarpSize), {place_.barrier});
  }
}

void Threads::in_leader(const Emitter::Body& body) const {
  // An election, unlike a test of the lane, tells the assembler that one thread runs the branch.
  const Reg elected = emitter_.execute("elect.sync _|$0, -1;", {}, {Kind::predicate})[0];
  emitter_.when(equal(warp(), 0) & elected, body);
}

Reg Threads::exchange(DType type, Reg value, int mask) const {
  const Element element{value};
  Regs words = to_words(type, {&element, 1});
  for (Reg& word : words) {
    word = emitter_.execute(fmt::format("shfl.sync.bfly.b32 $0, $1, {}, 31, -1;", mask), {word},
                            {Kind::word})[0];
  }
  return from_words(type, words, 1)[0].reg;
}

Reg Threads::claim_scratch(int bytes) {
  scratch_bytes_ = std::max(scratch_bytes_, reserved_bytes_ + round_up(bytes, 16));
  sync();
  return reserved_bytes_ == 0 ? place_.scratch : place_.scratch + reserved_bytes_;
}

void Threads::reserving_scratch(int bytes, const Emitter::Body& body) {
  const int outer = std::exchange(reserved_bytes_, std::max(reserved_bytes_, bytes));
  scratch_bytes_ = std::max(scratch_bytes_, reserved_bytes_);
  body();
  reserved_bytes_ = outer;
}

}  // namespace octile::nvptx
