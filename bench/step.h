#pragma once

#include "bench/kernels.h"
#include "octile/runtime/train/job.h"
#include "octile/runtime/tuning/profile.h"

namespace octile::bench {

struct StepResults {
  // A row for each problem, whose times are those of all its uses in a step. Its peer is its
  // floor: its bytes at the speed of a copy, or its FLOPs at that of a large GEMM, if that is more.
  Results profile;
  std::vector<int> counts;  // of each row's uses

  double first_step_seconds = 0;  // from the start, compiling included
  double ms_per_step = 0;         // replayed from the graph
  std::size_t peak_bytes = 0;
};

// Masks that share of each sequence's targets, from its start, as a prompt's would be.
void mask_targets(train::Job& job, double share);
StepResults measure_step(const Context& context, const train::Job& job);
// Fills in only the profile and its counts.
StepResults beside_floors(const Context& context, const std::vector<ProfileRow>& profiled);

}  // namespace octile::bench
