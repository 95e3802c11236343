#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "octile/autotune/parallel.h"
#include "octile/autotune/search.h"
#include "octile/runtime/device/routine.h"
#include "octile/runtime/tuning/scratch.h"

namespace octile {

struct TuningOptions {
  std::size_t most_candidates = 24;  // the op's cost model has put the likeliest first
  bool forget = false;               // time again what the cache has timings for
};

// The tuning of one call.
struct TuningRun {
  // Told a candidate's name before it first runs, and "" before they are all timed. It may throw
  // Error to keep a candidate out.
  using Guard = std::function<void(const std::string& candidate)>;

  [[nodiscard]] bool is_settled() const;
  // Checks and times the unsettled candidates, and saves the timings. If one brings the device
  // down, that is saved as well, so that the next process can get past it, and Error is thrown.
  void settle(const Context& context, const Scratch& scratch, const Guard& guard = {});

  autotune::Call call;
  std::vector<autotune::CandidateState> candidates;
  std::vector<std::shared_ptr<const Routine>> routines;  // each candidate's; null if it has none
};

// Builds the candidates of all the calls, and compiles those that need timing, on every core.
std::vector<TuningRun> prepare_tuning(Device& device, std::span<const autotune::Call> calls,
                                      const TuningOptions& options,
                                      const autotune::Progress& progress = {});

// False once a kernel's fault has ended this process's use of the GPU.
bool is_alive(Stream& stream);

}  // namespace octile
