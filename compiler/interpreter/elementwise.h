#pragma once

#include <array>
#include <cstddef>

#include "octile/compiler/ir/kernel.h"

namespace octile::interpreter {

// A sweep works on whole blocks of lanes, so a tile needs this many to spare after its last.
inline constexpr int kBlockLanes = 16;

// An elementwise operation with every choice already made. Offsets count bytes from `memory`.
struct Sweep {
  struct Input {
    std::size_t offset = 0;
    int row_step = 0;
    bool repeats = false;  // one lane stands for the whole row
  };
  using Loop = void (*)(const Sweep&, std::byte* memory);

  Loop loop = nullptr;
  ir::Shape shape;
  std::size_t output = 0;
  std::array<Input, 3> inputs;
};

// The loop for this processor. `from` is the type of the last operand, and `to` the result's.
Sweep::Loop elementwise_loop(ir::Function function, DType from, DType to);

// Whether `function` leaves every lane as it is.
bool keeps_lanes(ir::Function function, DType from, DType to);

}  // namespace octile::interpreter
