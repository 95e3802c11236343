#pragma once

#include <array>
#include <cstdint>
#include <unordered_map>

#include "octile/compiler/interpreter/evaluator.h"

namespace octile::interpreter {

// Which program stored each element of global memory. Nothing orders two clusters, so they may
// store to one element only if they store the same bits.
class StoreOwners {
 public:
  StoreOwners(const ir::Kernel& kernel, const ir::Launch& launch);

  // Runs the thread's next operation, which stores a tile of `shape` through `access`.
  void store(Evaluator& thread, const ir::Access& access, ir::Shape shape);

 private:
  static constexpr int kPageBytes = 1024;
  using Owner = std::int64_t;  // a program's number plus one, or 0

  Owner& owner_of(const std::byte* address);

  const ir::Kernel& kernel_;
  const ir::Launch& launch_;
  bool programs_take_turns_ = false;
  std::unordered_map<std::uintptr_t, std::array<Owner, kPageBytes>> pages_;
};

}  // namespace octile::interpreter
