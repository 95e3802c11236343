#include "octile/runtime/tuning/contest.h"

#include <algorithm>
#include <map>

#include "octile/autotune/digest.h"
#include "octile/compiler/ir/printer.h"
#include "octile/compiler/support/error.h"
#include "octile/runtime/device/out_of_memory.h"
#include "octile/runtime/tuning/race.h"

namespace octile {
namespace {

struct Job {
  std::size_t contest, entrant;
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
void or_disqualify(autotune::Entrant& entrant, const std::function<void()>& work) {
  try {
    work();
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error& error) {
    entrant.timing.failure = error.what();
    entrant.settled = true;
  }
}

std::vector<autotune::AnyProblem> helpers_of(const std::vector<Contest>& contests) {
  std::map<std::string, autotune::AnyProblem> distinct;
  for (const Contest& contest : contests) {
    if (contest.is_settled()) continue;
    for (const auto& problem : scratch_problems(contest.call))
      distinct.emplace(problem.name(), problem);
  }
  std::vector<autotune::AnyProblem> problems;
  problems.reserve(distinct.size());
  for (const auto& [name, problem] : distinct) problems.push_back(problem);
  return problems;
}

void compile_unsettled(Device& device, std::vector<Contest>& contests, const std::vector<Job>& jobs,
                       const autotune::Progress& progress) {
  // Problems share kernels, and a thread that meets one being compiled can only wait. So the
  // first use of each goes ahead of every second use.
  std::map<std::string, std::size_t> uses;
  std::multimap<std::size_t, const Job*> by_use;
  for (const Job& job : jobs) {
    const autotune::Entrant& entrant = contests[job.contest].entrants[job.entrant];
    if (!entrant.settled) by_use.emplace(uses[entrant.timing.digest]++, &job);
  }
  std::vector<std::function<void()>> first, later;
  for (const auto& problem : helpers_of(contests)) {
    first.emplace_back([&device, problem] { choose_routine(device, problem)->compile(); });
  }
  for (const auto& [use, job] : by_use) {
    (use == 0 ? first : later).emplace_back([&contest = contests[job->contest], i = job->entrant] {
      or_disqualify(contest.entrants[i], [&] { contest.routines[i]->compile(); });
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

bool Contest::is_settled() const {
  return std::ranges::all_of(entrants, &autotune::Entrant::settled);
}

void Contest::settle(const Context& context, const Scratch& scratch, const Guard& guard) {
  Device& device = context.device();
  const auto save = [&] {
    if (device.target().is_cpu()) return;
    autotune::save_timings(device.cache(), call.problem, device.target(),
                           settled_timings(entrants));
  };
  const auto runner = [&](std::size_t i) -> Runner {
    return [&, i](int run) { context.run(*routines[i], scratch.arguments(run)); };
  };

  const auto result = [&](std::size_t i,
                          std::string& failure) -> std::optional<autotune::Fingerprint> {
    try {
      if (guard) guard(entrants[i].timing.candidate);
      return scratch.result(routines[i]->plan(), [&] { runner(i)(0); });
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error& error) {
      failure = error.what();
    }
    if (is_alive(context.stream())) return std::nullopt;
    entrants[i].timing.failure = failure;
    entrants[i].settled = true;
    save();
    throw Error(fmt::format("the candidate {} of {} faulted, and a new run will leave it out: {}",
                            entrants[i].timing.candidate, call.problem.name(), failure));
  };
  const auto milliseconds = [&](const std::vector<std::size_t>& chosen) {
    std::vector<Runner> runners(chosen.size());
    std::ranges::transform(chosen, runners.begin(), runner);
    if (guard) guard("");
    return race(context.stream(), runners, {.rotation = scratch.copies(), .drop_beyond = 1.25});
  };

  if (is_settled()) return;
  device.counters().timed += autotune::search(entrants, {result, milliseconds});
  save();
}

std::vector<Contest> prepare_contests(Device& device, std::span<const autotune::Call> calls,
                                      const ContestOptions& options,
                                      const autotune::Progress& progress) {
  std::vector<Contest> contests;
  std::vector<Job> jobs;
  for (const autotune::Call& call : calls) {
    std::vector<ops::Candidate> offered = shortlist(device, call.problem, options.most_candidates);
    const std::size_t count = offered.size();
    Contest contest{call, std::vector<autotune::Entrant>(count), {count, nullptr}};
    for (std::size_t i = 0; i < count; ++i) {
      contest.entrants[i].timing.candidate = offered[i].name;
      jobs.push_back({contests.size(), i, std::move(offered[i])});
    }
    contests.push_back(std::move(contest));
  }

  autotune::for_each_in_parallel(jobs.size(), [&](std::size_t index) {
    const Job& job = jobs[index];
    Contest& contest = contests[job.contest];
    or_disqualify(contest.entrants[job.entrant], [&] {
      auto routine = std::make_shared<Routine>(device, job.candidate.build(), contest.call.problem);
      contest.entrants[job.entrant].timing.digest = digest_of(routine->plan());
      contest.routines[job.entrant] = std::move(routine);
    });
  });
  for (Contest& contest : contests) {
    if (options.forget) break;
    recall(contest.entrants, load_timings(device.cache(), contest.call.problem, device.target()));
  }
  compile_unsettled(device, contests, jobs, progress);
  return contests;
}

}  // namespace octile
