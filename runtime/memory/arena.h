#pragma once

#include "octile/runtime/memory/memory_plan.h"
#include "octile/runtime/memory/pool.h"

namespace octile {

// One buffer, shared out as a dry run has planned. Several plans may take turns in it.
class Arena final : public Allocator {
 public:
  Arena(Device& device, std::size_t bytes);

  // Call before each run of the planned work, eager or captured.
  void follow(const MemoryPlan& plan);
  // A request that departs from the plan, or whose place is still in use, goes to a pool.
  std::shared_ptr<void> allocate(std::size_t bytes) override;
  // How many have gone there.
  [[nodiscard]] std::size_t strays() const { return strays_; }

 private:
  struct Buffer;
  std::shared_ptr<Buffer> buffer_;
  Pool overflow_;
  std::vector<MemoryPlan::Block> blocks_;
  std::size_t next_ = 0, strays_ = 0;
};

}  // namespace octile
