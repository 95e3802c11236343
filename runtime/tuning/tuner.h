#pragma once

#include <span>

#include "octile/autotune/parallel.h"
#include "octile/autotune/problem.h"
#include "octile/runtime/device/device.h"

namespace octile {

struct TuningProgress {
  autotune::Progress compiling, timing;
};

// Only a device that runs a GPU's kernels, and has a cache to write to, can tune.
bool can_tune(const Device& device);

// Finds the winner of each call that has arguments and more than one candidate. It works on a
// stream and buffers of its own, and times only what the cache has no timing for. Threads take
// turns.
void tune(Device& device, std::span<const autotune::Call> calls,
          const TuningProgress& progress = {});

// Tunes the calls if the device can, and then compiles what each of them will run.
void warm_up(Device& device, std::span<const autotune::Call> calls,
             const TuningProgress& progress = {});

// Records and tunes a call that a Context has just met, if the device's settings ask for that.
void on_first_use(Device& device, const Stream& stream, const autotune::Call& call);

}  // namespace octile
