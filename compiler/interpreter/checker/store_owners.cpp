#include "octile/compiler/interpreter/checker/store_owners.h"

#include <fmt/format.h>

#include <cstring>
#include <utility>
#include <vector>

namespace octile::interpreter {

StoreOwners::StoreOwners(const ir::Kernel& kernel, const ir::Launch& launch)
    : kernel_(kernel), launch_(launch) {
  ir::walk(kernel.body, [&](const ir::Operation& operation) {
    programs_take_turns_ |= returns_old_value(operation);
  });
}

StoreOwners::Owner& StoreOwners::owner_of(const std::byte* address) {
  const auto number = reinterpret_cast<std::uintptr_t>(address);
  return pages_[number / kPageBytes][number % kPageBytes];
}

void StoreOwners::store(Evaluator& thread, const ir::Access& access, ir::Shape shape) {
  if (programs_take_turns_) return thread.step();

  struct Overwrite {
    const std::byte* address;
    int row, column;
    Owner owner;
    std::uint64_t old_bits = 0;
  };
  std::vector<Overwrite> overwrites;
  const auto [x, y, z] = thread.seat().program;
  const Owner self = (Owner{z} * launch_.grid[1] + y) * launch_.grid[0] + x + 1;
  const Footprint& footprint = thread.trace(access, shape);
  const int size = size_of(footprint.element());
  for (const Footprint::Run& run : footprint.runs()) {
    for (int i = 0; i < run.count; ++i) {
      const std::byte* address = footprint.address(run) + i * size;
      const Owner owner = std::exchange(owner_of(address), self);
      if (owner == 0 || (owner - 1) / kernel_.cluster == (self - 1) / kernel_.cluster) continue;
      overwrites.push_back({address, run.row, run.column + i, owner});
      std::memcpy(&overwrites.back().old_bits, address, size);
    }
  }

  const ir::Location where = thread.operation().where;
  thread.step();
  for (const Overwrite& overwrite : overwrites) {
    if (std::memcmp(&overwrite.old_bits, overwrite.address, size) == 0) continue;
    thread.fault(where,
                 fmt::format("stray store: element ({}, {}) of this tile changes what program ({}) "
                             "stored in '{}'; mask it, or use an atomic",
                             overwrite.row, overwrite.column,
                             fmt::join(program_at(launch_, overwrite.owner - 1), ", "),
                             kernel_.parameters[access.tensor].name));
  }
}

}  // namespace octile::interpreter
