#pragma once

#include <functional>
#include <limits>
#include <vector>

#include "octile/runtime/device/stream.h"

namespace octile {

// Puts one run on the stream. The number counts its runs, so that it can rotate its buffers.
using Runner = std::function<void(int run)>;

struct BenchmarkOptions {
  int rotation = 1;  // a burst has a multiple of this many runs
  double burst_milliseconds = 0.4;
  int rounds = 5;
  // A runner this many times slower than the best leaves after two rounds.
  double drop_beyond = std::numeric_limits<double>::infinity();
};

// The median milliseconds of one run of each. Bursts replay from graphs, so the host costs
// nothing, and take turns, so all meet the same clocks on a card that is limited by power.
std::vector<double> benchmark(Stream& stream, const std::vector<Runner>& runners,
                              const BenchmarkOptions& options);

}  // namespace octile
