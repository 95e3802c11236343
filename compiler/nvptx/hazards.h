#pragma once

#include <functional>
#include <optional>
#include <set>

#include "octile/compiler/ir/kernel.h"

namespace octile::nvptx {

// Which hardware thread touches each element of memory: the bits of the element's distance from the
// sum of `origin` give those of the thread's number.
struct Owners {
  std::vector<ir::ValueId> origin;
  std::vector<int> steps;  // for each bit of a thread's number

  auto operator<=>(const Owners&) const = default;
};

// A logical thread sees its own writes to an inout tensor in order, but its elements may lie with
// different warps each time. This finds where the warps must be joined to keep that promise.
class Hazards {
 public:
  using OwnersOf = std::function<std::optional<Owners>(const ir::Operation& access)>;

  Hazards(const ir::Kernel& kernel, const ir::Region& body, OwnersOf owners_of);

  [[nodiscard]] bool needs_sync_before(const ir::Operation& operation) const {
    return syncs_.contains(&operation);
  }

 private:
  // A tensor, and who touches its elements. Accesses with the same owners need no join.
  using Use = std::pair<ir::ParameterId, std::optional<Owners>>;
  // Since the last join.
  struct Pending {
    std::set<Use> touched, written;
    void merge(const Pending& other);
  };

  void scan(const ir::Kernel& kernel, const ir::Region& body, Pending& pending);

  OwnersOf owners_of_;
  std::set<ir::ValueId> made_in_loops_;  // which may differ from one access to the next
  std::set<const ir::Operation*> syncs_;
};

}  // namespace octile::nvptx
