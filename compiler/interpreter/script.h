#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "octile/compiler/interpreter/elementwise.h"
#include "octile/compiler/ir/kernel.h"

namespace octile::interpreter {

struct Step {
  enum class Kind : std::uint8_t {
    execute,  // the operation; a loop, If or Role goes to `target` to skip its first region
    sweep,    // an elementwise operation
    repeat,   // the end of a loop, which goes to `target` for another turn
    jump,
  };

  Kind kind;
  const ir::Operation* operation;
  int target = 0;
  Sweep sweep;
};

// A kernel as a flat list of steps, so that a logical thread's whole state is an index and a block
// of memory. Tiles whose lives do not overlap share their place in that block.
struct Script {
  struct Buffer {
    std::size_t offset;
    int pitch;  // in lanes
  };

  // `source` must outlive the script.
  explicit Script(const ir::Kernel& source);

  const ir::Kernel& kernel;
  std::vector<Step> steps;
  // Byte offsets into a logical thread's memory, and into a program's shared memory.
  std::vector<std::size_t> values, variables;
  std::vector<Buffer> buffers;
  std::size_t private_bytes = 0, shared_bytes = 0;
};

}  // namespace octile::interpreter
