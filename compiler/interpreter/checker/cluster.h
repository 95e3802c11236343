#pragma once

#include <memory>
#include <vector>

#include "octile/compiler/interpreter/checker/barrier.h"
#include "octile/compiler/interpreter/checker/stage_history.h"

namespace octile::interpreter {

// What the logical threads of one cluster share. It outlives them all.
struct Cluster {
  // A BulkLoad whose bytes have yet to be credited.
  struct Copy {
    std::shared_ptr<SharedUse> use;
    Barrier* barrier;
    int bytes;
    Clock started_after;
  };

  // Barriers take the timelines from `first_timeline` up.
  Cluster(const ir::Kernel& kernel, int first_timeline);

  // Both are indexed by the program's rank, then as in the kernel.
  std::vector<std::vector<std::vector<Barrier>>> barriers;
  std::vector<std::vector<std::vector<StageHistory>>> stages;
  std::vector<Copy> copies;
};

}  // namespace octile::interpreter
