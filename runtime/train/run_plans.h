#pragma once

#include <cstddef>

#include "octile/runtime/memory/dry_run.h"
#include "octile/runtime/train/job.h"

namespace octile::train {

// Where the temporaries of each kind of work in a run go.
struct RunPlans {
  MemoryPlan calibrating_step;  // finds the first FP8 scales
  MemoryPlan recasting_step;    // has scales, but weights that were just loaded
  MemoryPlan steady_step;
  MemoryPlan full_evaluation, last_evaluation;  // of a batch, and of the windows left over
  MemoryPlan generation;
  std::size_t resident_bytes = 0;  // of the TrainState

  // They take turns in one arena.
  [[nodiscard]] std::size_t arena_bytes() const;
};

// Goes through everything that the job does, so that `dry` also learns of all its kernels.
RunPlans plan_run(DryRun& dry, const Job& job, bool with_collective = false);

}  // namespace octile::train
