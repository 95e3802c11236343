#pragma once

#include <atomic>
#include <cstdint>

namespace octile::autotune {

// The interpreter compiles nothing, so on the CPU the first three stay at zero.
struct Counters {
  std::atomic<std::int64_t> compiled = 0;    // kernels taken through LLVM
  std::atomic<std::int64_t> assembled = 0;   // kernels taken through the driver's assembler
  std::atomic<std::int64_t> cache_hits = 0;  // kernels found on disk
  std::atomic<std::int64_t> timed = 0;       // candidates timed
};

}  // namespace octile::autotune
