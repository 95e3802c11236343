#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "octile/autotune/parallel.h"
#include "octile/runtime/memory/memory_plan.h"
#include "octile/runtime/tensor/context.h"

namespace octile {

// A context on which nothing runs and no memory is taken: it notes what the work would need.
// Uploads are dropped and downloads give zeros.
class DryRun {
 public:
  explicit DryRun(Device& device);
  ~DryRun();

  [[nodiscard]] const Context& context() const { return context_; }

  // Calls `work`, and plans what it allocates on this context for an Arena.
  MemoryPlan plan(const std::function<void()>& work);
  // What this context's tensors take now, and the most that they took at once.
  [[nodiscard]] std::size_t live_bytes() const;
  [[nodiscard]] std::size_t peak_bytes() const;

  // The first use of each problem.
  [[nodiscard]] const std::vector<autotune::Call>& calls() const;
  // Compiles, on every core, each kernel that the work would have launched.
  void compile(const autotune::Progress& progress = {}) const;

 private:
  class Ledger;
  class Listener;
  std::shared_ptr<Ledger> ledger_;
  std::unique_ptr<Listener> listener_;
  Context context_;
};

}  // namespace octile
