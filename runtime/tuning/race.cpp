#include "octile/runtime/tuning/race.h"

#include <algorithm>

#include "octile/compiler/support/arithmetic.h"

namespace octile {
namespace {

struct Lane {
  std::unique_ptr<Graph> burst;
  int runs = 0;
  std::vector<double> samples;

  [[nodiscard]] double median() const {
    std::vector<double> sorted = samples;
    std::ranges::sort(sorted);
    return sorted[(sorted.size() - 1) / 2];
  }
};

Lane prepare(Stream& stream, const Runner& runner, const RaceOptions& options) {
  constexpr double kMostRuns = 200;
  runner(0);  // whatever happens only once happens here
  const double estimate = stream.time([&] { runner(1); });
  const int wanted = static_cast<int>(std::min(kMostRuns, options.burst_milliseconds / estimate));
  const int runs = round_up(wanted + 1, options.rotation);
  const auto burst = [&] {
    for (int run = 0; run < runs; ++run) runner(run);
  };
  Lane lane{stream.capture(burst), runs};
  lane.burst->replay();  // the first replay also sends the graph to the device
  return lane;
}

void run_round(Stream& stream, const std::vector<Lane*>& lanes) {
  lanes.back()->burst->replay();  // keeps the device busy while the host queues the others
  std::vector<std::unique_ptr<Event>> marks;
  marks.push_back(stream.mark());
  for (const Lane* lane : lanes) {
    lane->burst->replay();
    marks.push_back(stream.mark());
  }
  for (std::size_t i = 0; i < lanes.size(); ++i) {
    lanes[i]->samples.push_back(marks[i + 1]->milliseconds_since(*marks[i]) / lanes[i]->runs);
  }
}

}  // namespace

std::vector<double> race(Stream& stream, const std::vector<Runner>& runners,
                         const RaceOptions& options) {
  if (runners.empty()) return {};
  std::vector<Lane> lanes(runners.size());
  std::vector<Lane*> running(runners.size());
  for (std::size_t i = 0; i < runners.size(); ++i) {
    lanes[i] = prepare(stream, runners[i], options);
    running[i] = &lanes[i];
  }
  for (int round = 1; round <= options.rounds; ++round) {
    run_round(stream, running);
    // Nobody always comes first, or always follows the same runner.
    std::ranges::reverse(running);
    if (round != 2) continue;
    const double best = std::ranges::min(running, {}, &Lane::median)->median();
    std::erase_if(running, [&](Lane* lane) { return lane->median() > best * options.drop_beyond; });
  }
  std::vector<double> medians(lanes.size());
  std::ranges::transform(lanes, medians.begin(), &Lane::median);
  return medians;
}

}  // namespace octile
