#include "octile/runtime/memory/memory_plan.h"

#include <algorithm>
#include <numeric>

#include "octile/compiler/support/arithmetic.h"
#include "octile/runtime/tensor/allocator.h"

namespace octile {
namespace {

struct Placed {
  Lifetime lifetime;
  std::size_t first, last;  // bytes, with `last` one past the end
};

// `placed` is ordered by offset.
std::size_t lowest_gap(const std::vector<Placed>& placed, const Lifetime& wanted) {
  std::size_t offset = 0;
  for (const Placed& other : placed) {
    if (other.lifetime.end <= wanted.begin || wanted.end <= other.lifetime.begin) continue;
    if (offset + wanted.bytes <= other.first) break;
    offset = std::max(offset, other.last);
  }
  return offset;
}

// Places the allocations in falling order of `priority`, each as low as it fits.
MemoryPlan place_by(std::span<const Lifetime> lifetimes, const auto& priority) {
  std::vector<std::size_t> order(lifetimes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(), [&](std::size_t index) {
    return std::pair(priority(lifetimes[index]), index);
  });

  MemoryPlan plan{.blocks = std::vector<MemoryPlan::Block>(lifetimes.size())};
  std::vector<Placed> placed;
  for (const std::size_t index : order) {
    const Lifetime& lifetime = lifetimes[index];
    const std::size_t first = lowest_gap(placed, lifetime);
    const std::size_t last = first + round_up(lifetime.bytes, Allocator::kAlignment);
    placed.insert(std::ranges::upper_bound(placed, first, {}, &Placed::first),
                  {lifetime, first, last});
    plan.blocks[index] = {first, lifetime.bytes};
    plan.bytes = std::max(plan.bytes, last);
  }
  return plan;
}

}  // namespace

MemoryPlan plan_memory(std::span<const Lifetime> lifetimes) {
  // Largest first is the usual heuristic. Longest first suits the nested lifetimes of saved
  // activations.
  MemoryPlan by_size = place_by(lifetimes, [](const Lifetime& one) { return one.bytes; });
  MemoryPlan by_length =
      place_by(lifetimes, [](const Lifetime& one) { return one.end - one.begin; });
  return std::move(by_size.bytes <= by_length.bytes ? by_size : by_length);
}

}  // namespace octile
