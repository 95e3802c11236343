#include "octile/runtime/tuning/tuning_run.h"

#include <algorithm>
#include <map>

#include "octile/autotune/digest.h"
#include "octile/compiler/ir/printer.h"
#include "octile/compiler/support/error.h"
#include "octile/runtime/device/out_of_memory.h"
#include "octile/runtime/tuning/benchmark.h"

namespace octile {
namespace {

struct Build {
  std::size_t tuning, index;
  ops::Candidate candidate;
};

// The first `most`, and the present choice, which tuning must not replace with something slower.
std::vector<ops::Candidate> shortlist(const Device& device, const autotune::AnyProblem& problem,
                                      std::size_t most) {
  std::vector<ops::Candidate> offered = problem.list_candidates(device.target());
  if (offered.size() <= most) return offered;
  offered.resize(most);
  ops::Candidate present =
      choose(problem, device.target(), device.cache(), device.settings().winners);
  if (std::ranges::count(offered, present.name, &ops::Candidate::name) == 0) {
    offered.push_back(std::move(present));
  }
  return offered;
}

std::string digest_of(const ops::Plan& plan) {
  std::string text;
  for (const ir::Kernel& kernel : plan.kernels) text += ir::print(kernel);
  return autotune::digest(text);
}

// A candidate that cannot be built or compiled loses, and the others go on. A lack of memory is not
// held against it, since the cache would remember that.
void or_disqualify(autotune::CandidateState& candidate, const std::function<void()>& work) {
  try {
    work();
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error& error) {
    candidate.timing.failure = error.what();
    candidate.settled = true;
  }
}

std::vector<autotune::AnyProblem> helpers_of(const std::vector<TuningRun>& runs) {
  std::map<std::string, autotune::AnyProblem> distinct;
  for (const TuningRun& tuning : runs) {
    if (tuning.is_settled()) continue;
    for (const auto& problem : scratch_problems(tuning.call))
      distinct.emplace(problem.name(), problem);
  }
  std::vector<autotune::AnyProblem> problems;
  problems.reserve(distinct.size());
  for (const auto& [name, problem] : distinct) problems.push_back(problem);
  return problems;
}

void compile_unsettled(Device& device, std::vector<TuningRun>& runs,
                       const std::vector<Build>& builds, const autotune::Progress& progress) {
  // Problems share kernels, and a thread that meets one being compiled can only wait. So the
  // first use of each goes ahead of every second use.
  std::map<std::string, std::size_t> uses;
  std::multimap<std::size_t, const Build*> by_use;
  for (const Build& build : builds) {
    const autotune::CandidateState& candidate = runs[build.tuning].candidates[build.index];
    if (!candidate.settled) by_use.emplace(uses[candidate.timing.digest]++, &build);
  }
  std::vector<std::function<void()>> first, later;
  for (const auto& problem : helpers_of(runs)) {
    first.emplace_back([&device, problem] { choose_routine(device, problem)->compile(); });
  }
  for (const auto& [use, build] : by_use) {
    (use == 0 ? first : later).emplace_back([&tuning = runs[build->tuning], i = build->index] {
      or_disqualify(tuning.candidates[i], [&] { tuning.routines[i]->compile(); });
    });
  }
  autotune::for_each_in_parallel(first.size(), [&](std::size_t i) { first[i](); }, progress);
  autotune::for_each_in_parallel(later.size(), [&](std::size_t i) { later[i](); });
}

}  // namespace

bool is_alive(Stream& stream) {
  try {
    stream.synchronize();
    return true;
  } catch (const Error&) {
    return false;
  }
}

bool TuningRun::is_settled() const {
  return std::ranges::all_of(candidates, &autotune::CandidateState::settled);
}

void TuningRun::settle(const Context& context, const Scratch& scratch, const Guard& guard) {
  Device& device = context.device();
  const auto save = [&] {
    if (device.target().is_cpu()) return;
    autotune::save_timings(device.cache(), call.problem, device.target(),
                           settled_timings(candidates));
  };
  const auto runner = [&](std::size_t i) -> Runner {
    return [&, i](int run) { context.run(*routines[i], scratch.arguments(run)); };
  };

  const auto result = [&](std::size_t i,
                          std::string& failure) -> std::optional<autotune::Fingerprint> {
    try {
      if (guard) guard(candidates[i].timing.candidate);
      return scratch.result(routines[i]->plan(), [&] { runner(i)(0); });
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error& error) {
      failure = error.what();
    }
    if (is_alive(context.stream())) return std::nullopt;
    candidates[i].timing.failure = failure;
    candidates[i].settled = true;
    save();
    throw Error(fmt::format("the candidate {} of {} faulted, and a new run will leave it out: {}",
                            candidates[i].timing.candidate, call.problem.name(), failure));
  };
  const auto milliseconds = [&](const std::vector<std::size_t>& chosen) {
    std::vector<Runner> runners(chosen.size());
    std::ranges::transform(chosen, runners.begin(), runner);
    if (guard) guard("");
    return benchmark(context.stream(), runners,
                     {.rotation = scratch.copies(), .drop_beyond = 1.25});
  };

  if (is_settled()) return;
  device.counters().timed += autotune::search(candidates, {result, milliseconds});
  save();
}

std::vector<TuningRun> prepare_tuning(Device& device, std::span<const autotune::Call> calls,
                                      const TuningOptions& options,
                                      const autotune::Progress& progress) {
  std::vector<TuningRun> runs;
  std::vector<Build> builds;
  for (const autotune::Call& call : calls) {
    std::vector<ops::Candidate> offered = shortlist(device, call.problem, options.most_candidates);
    const std::size_t count = offered.size();
    TuningRun tuning{call, std::vector<autotune::CandidateState>(count), {count, nullptr}};
    for (std::size_t i = 0; i < count; ++i) {
      tuning.candidates[i].timing.candidate = offered[i].name;
      tuning.candidates[i].is_unproven = offered[i].is_unproven;
      builds.push_back({runs.size(), i, std::move(offered[i])});
    }
    runs.push_back(std::move(tuning));
  }

  autotune::for_each_in_parallel(builds.size(), [&](std::size_t i) {
    const Build& build = builds[i];
    TuningRun& tuning = runs[build.tuning];
    or_disqualify(tuning.candidates[build.index], [&] {
      auto routine =
          std::make_shared<Routine>(device, build.candidate.build(), tuning.call.problem);
      tuning.candidates[build.index].timing.digest = digest_of(routine->plan());
      tuning.routines[build.index] = std::move(routine);
    });
  });
  for (TuningRun& tuning : runs) {
    if (options.forget) break;
    recall(tuning.candidates, load_timings(device.cache(), tuning.call.problem, device.target()));
  }
  compile_unsettled(device, runs, builds, progress);
  return runs;
}

}  // namespace octile
