#include "octile/runtime/tuning/tuner.h"

#include <fmt/core.h>

#include <mutex>
#include <set>

#include "octile/compiler/support/notice.h"
#include "octile/runtime/memory/pool.h"
#include "octile/runtime/tuning/call_list.h"
#include "octile/runtime/tuning/tuning_run.h"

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

void report_failures(const TuningRun& tuning) {
  std::size_t failures = 0;
  const autotune::Timing* first = nullptr;
  for (const autotune::CandidateState& candidate : tuning.candidates) {
    if (!candidate.timing.failure.empty() && failures++ == 0) first = &candidate.timing;
  }
  if (first == nullptr) return;
  print_notice(fmt::format("{} of {} candidates of {} were left out; {}: {}", failures,
                           tuning.candidates.size(), tuning.call.problem.name(), first->candidate,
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
  std::vector<TuningRun> runs =
      prepare_tuning(device, worth_tuning(calls, device.target()), {}, progress.compiling);
  std::erase_if(runs, [](const TuningRun& tuning) { return tuning.is_settled(); });
  if (runs.empty()) return;

  const std::unique_ptr<Stream> stream = device.create_stream();
  std::size_t done = 0;
  for (TuningRun& tuning : runs) {
    Pool pool(device);
    const Context context(device, *stream, pool);
    tuning.settle(context, Scratch(context, tuning.call));
    report_failures(tuning);
    if (progress.timing) progress.timing(++done, runs.size());
  }
}

void on_first_use(Device& device, const Stream& stream, const autotune::Call& call) {
  const autotune::Settings& settings = device.settings();
  if (!settings.record_file.empty()) record_call(settings.record_file, call);
  if (settings.tune_on_first_use && can_tune(device) && !stream.is_capturing()) {
    tune(device, std::span(&call, 1));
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
