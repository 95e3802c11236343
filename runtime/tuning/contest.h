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

struct ContestOptions {
  std::size_t most_candidates = 24;  // the op's cost model has put the likeliest first
  bool forget = false;               // time again what the cache has timings for
};

// The tuning of one call.
struct Contest {
  // Told a candidate's name before it first runs, and "" before they all race. It may throw Error
  // to keep a candidate out.
  using Guard = std::function<void(const std::string& candidate)>;

  [[nodiscard]] bool is_settled() const;
  // Checks and times the unsettled entrants, and saves the timings. If one brings the device down,
  // that is saved as well, so that the next process can get past it, and Error is thrown.
  void settle(const Context& context, const Scratch& scratch, const Guard& guard = {});

  autotune::Call call;
  std::vector<autotune::Entrant> entrants;
  std::vector<std::shared_ptr<const Routine>> routines;  // each entrant's; null if it has none
};

// Builds the candidates of all the calls, and compiles those that need timing, on every core.
std::vector<Contest> prepare_contests(Device& device, std::span<const autotune::Call> calls,
                                      const ContestOptions& options,
                                      const autotune::Progress& progress = {});

// False once a kernel's fault has ended this process's use of the GPU.
bool is_alive(Stream& stream);

}  // namespace octile
