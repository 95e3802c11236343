#pragma once

#include <set>

#include "octile/compiler/ir/kernel.h"

namespace octile::nvptx {

// A logical thread sees its own writes to an inout tensor in order, but its elements may lie with
// different warps each time. This finds where the warps must be joined to keep that promise.
class Hazards {
 public:
  Hazards(const ir::Kernel& kernel, const ir::Region& body);

  [[nodiscard]] bool needs_sync_before(const ir::Operation& operation) const {
    return syncs_.contains(&operation);
  }

 private:
  // Since the last join.
  struct Pending {
    std::set<ir::ParameterId> touched, written;
    void merge(const Pending& other);
  };

  void scan(const ir::Kernel& kernel, const ir::Region& body, Pending& pending);

  std::set<const ir::Operation*> syncs_;
};

}  // namespace octile::nvptx
