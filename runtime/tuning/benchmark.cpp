#include "octile/runtime/tuning/benchmark.h"

#include <algorithm>

#include "octile/compiler/support/arithmetic.h"

namespace octile {
namespace {

struct Timed {
  std::unique_ptr<Graph> burst;
  int runs = 0;
  std::vector<double> samples;

  [[nodiscard]] double median() const {
    std::vector<double> sorted = samples;
    std::ranges::sort(sorted);
    return sorted[(sorted.size() - 1) / 2];
  }
};

Timed prepare(Stream& stream, const Runner& runner, const BenchmarkOptions& options) {
  constexpr double kMostRuns = 200;
  runner(0);  // whatever happens only once happens here
  const double estimate = stream.time([&] { runner(1); });
  const int wanted = static_cast<int>(std::min(kMostRuns, options.burst_milliseconds / estimate));
  const int runs = round_up(wanted + 1, options.rotation);
  const auto burst = [&] {
    for (int run = 0; run < runs; ++run) runner(run);
  };
  Timed one{stream.capture(burst), runs};
  one.burst->replay();  // the first replay also sends the graph to the device
  return one;
}

void run_round(Stream& stream, const std::vector<Timed*>& all) {
  all.back()->burst->replay();  // keeps the device busy while the host queues the others
  std::vector<std::unique_ptr<Event>> marks;
  marks.push_back(stream.mark());
  for (const Timed* one : all) {
    one->burst->replay();
    marks.push_back(stream.mark());
  }
  for (std::size_t i = 0; i < all.size(); ++i) {
    all[i]->samples.push_back(marks[i + 1]->milliseconds_since(*marks[i]) / all[i]->runs);
  }
}

}  // namespace

std::vector<double> benchmark(Stream& stream, const std::vector<Runner>& runners,
                              const BenchmarkOptions& options) {
  if (runners.empty()) return {};
  std::vector<Timed> all(runners.size());
  std::vector<Timed*> running(runners.size());
  for (std::size_t i = 0; i < runners.size(); ++i) {
    all[i] = prepare(stream, runners[i], options);
    running[i] = &all[i];
  }
  for (int round = 1; round <= options.rounds; ++round) {
    run_round(stream, running);
    // Nobody always comes first, or always follows the same runner.
    std::ranges::reverse(running);
    if (round != 2) continue;
    const double best = std::ranges::min(running, {}, &Timed::median)->median();
    std::erase_if(running, [&](Timed* one) { return one->median() > best * options.drop_beyond; });
  }
  std::vector<double> medians(all.size());
  std::ranges::transform(all, medians.begin(), &Timed::median);
  return medians;
}

}  // namespace octile
