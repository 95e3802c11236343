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

// What has been placed, by when it is live, so that a long step costs no more for each allocation.
class Timeline {
 public:
  void add(const Placed& block) {
    const auto [first, last] = spans_of(block.lifetime);
    if (spans_.size() <= last) spans_.resize(last + 1);
    for (std::size_t span = first; span <= last; ++span) spans_[span].push_back(block);
  }

  [[nodiscard]] std::size_t lowest_gap(const Lifetime& wanted) const {
    std::vector<std::pair<std::size_t, std::size_t>> taken;
    const auto [first, last] = spans_of(wanted);
    for (std::size_t span = first; span <= last && span < spans_.size(); ++span) {
      for (const Placed& other : spans_[span]) {
        const bool is_new = span == first || spans_of(other.lifetime).first == span;
        if (is_new && other.lifetime.end > wanted.begin && wanted.end > other.lifetime.begin)
          taken.emplace_back(other.first, other.last);
      }
    }
    std::ranges::sort(taken);
    std::size_t offset = 0;
    for (const auto& [from, to] : taken) {
      if (offset + wanted.bytes <= from) break;
      offset = std::max(offset, to);
    }
    return offset;
  }

 private:
  static std::pair<std::size_t, std::size_t> spans_of(const Lifetime& lifetime) {
    constexpr std::size_t kSpan = 64;
    return {lifetime.begin / kSpan, lifetime.end / kSpan};
  }

  std::vector<std::vector<Placed>> spans_;
};

// Places the allocations in falling order of `priority`, each as low as it fits.
MemoryPlan place_by(std::span<const Lifetime> lifetimes, const auto& priority) {
  std::vector<std::size_t> order(lifetimes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(), [&](std::size_t index) {
    return std::pair(priority(lifetimes[index]), index);
  });

  MemoryPlan plan{.blocks = std::vector<MemoryPlan::Block>(lifetimes.size())};
  Timeline placed;
  for (const std::size_t index : order) {
    const Lifetime& lifetime = lifetimes[index];
    const std::size_t first = placed.lowest_gap(lifetime);
    const std::size_t last = first + round_up(lifetime.bytes, Allocator::kAlignment);
    placed.add({lifetime, first, last});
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
