#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace octile {

// An allocation that is live from `begin` until just before `end`, on a clock that counts events.
struct Lifetime {
  std::size_t bytes = 0, begin = 0, end = 0;
};

// Where, in one buffer, each allocation of some work goes.
struct MemoryPlan {
  struct Block {
    std::size_t offset = 0, bytes = 0;
  };

  std::vector<Block> blocks;  // in the order in which they are requested
  std::size_t bytes = 0;      // of the buffer
};

// Lets allocations that are never live together share their bytes.
MemoryPlan plan_memory(std::span<const Lifetime> lifetimes);

}  // namespace octile
