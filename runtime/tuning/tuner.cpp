#include "octile/runtime/tuning/tuner.h"

#include <fmt/core.h>

#include <mutex>
#include <set>

#include "octile/compiler/support/notice.h"
#include "octile/runtime/memory/pool.h"
#include "octile/runtime/tuning/contest.h"

namespace octile {
namespace {

std::vector<autotune::Call> worth_tuning(std::span<const autotune::Call> calls,
                                         const Target& target) {
  std::vector<autotune::Call> chosen;
  std::set<std::string> seen;
  for (const autotune::Call& call : calls) {
    if (tensor_bytes(call) == 0 || call.problem.list_candidates(target).size() == 1) continue;
    if (seen.insert(call.problem.name()).second) chosen.push_back(call);
  }
  return chosen;
}

void report_failures(const Contest& contest) {
  std::size_t failures = 0;
  const autotune::Timing* first = nullptr;
  for (const autotune::Entrant& entrant : contest.entrants) {
    if (!entrant.timing.failure.empty() && failures++ == 0) first = &entrant.timing;
  }
  if (first == nullptr) return;
  print_notice(fmt::format("{} of {} candidates of {} were left out; {}: {}", failures,
                           contest.entrants.size(), contest.call.problem.name(), first->candidate,
                           first->failure));
}

}  // namespace

bool can_tune(const Device& device) {
  const autotune::CacheSettings& cache = device.settings().cache;
  return device.info().can_launch && !device.target().is_cpu() && !cache.frozen &&
         !cache.directory.empty() && device.settings().winners != autotune::Winners::none;
}

void tune(Device& device, std::span<const autotune::Call> calls, const TuningProgress& progress) {
  // Side by side, two would spoil each other's timings, and might time the same problem.
  // A Scratch comes back here, as it meets the ops that fill it.
  static std::recursive_mutex one_at_a_time;
  const std::scoped_lock lock(one_at_a_time);
  std::vector<Contest> contests =
      prepare_contests(device, worth_tuning(calls, device.target()), {}, progress.compiling);
  std::erase_if(contests, [](const Contest& contest) { return contest.is_settled(); });
  if (contests.empty()) return;

  const std::unique_ptr<Stream> stream = device.create_stream();
  std::size_t done = 0;
  for (Contest& contest : contests) {
    Pool pool(device);
    const Context context(device, *stream, pool);
    contest.settle(context, Scratch(context, contest.call));
    report_failures(contest);
    if (progress.timing) progress.timing(++done, contests.size());
  }
}

void warm_up(Device& device, std::span<const autotune::Call> calls,
             const TuningProgress& progress) {
  const bool tunes = can_tune(device);
  if (tunes) tune(device, calls, progress);
  device.forget_routines();
  autotune::for_each_in_parallel(
      calls.size(), [&](std::size_t i) { choose_routine(device, calls[i].problem)->compile(); },
      tunes ? autotune::Progress() : progress.compiling);
}

}  // namespace octile
