#include "bench/measure.h"

#include <algorithm>

#include "bench/corner_check.h"
#include "octile/compiler/support/arithmetic.h"
#include "octile/compiler/support/error.h"
#include "octile/compiler/support/notice.h"
#include "octile/runtime/device/open.h"

namespace octile::bench {
namespace {

std::unique_ptr<Cublas> open_cublas(const Context& context) {
  if (!context.device().info().is_gpu()) return nullptr;
  std::string cause = "cuBLASLt 12 or 13 was not found";
  try {
    if (std::unique_ptr<Cublas> cublas = Cublas::open(context)) return cublas;
  } catch (const Error& error) {
    cause = error.what();
  }
  print_notice(cause + ": timing GEMMs with no peer");
  return nullptr;
}

std::size_t position_of_winner(const Contest& contest) {
  const std::vector<autotune::Timing> timings = settled_timings(contest.entrants);
  const autotune::Timing* winner = fastest(timings);
  if (winner == nullptr) throw Error("every candidate failed; the first: " + timings.at(0).failure);
  return winner - timings.data();
}

double allowed_error(const autotune::Call& call, const ops::Plan& plan) {
  double allowed = 0;
  for (const auto& [name, value] : call.arguments) {
    if (!writes(plan, name)) continue;
    allowed = std::max(allowed, autotune::tolerance(std::get<ir::TensorView>(value).element));
  }
  return allowed;
}

}  // namespace

Runner copy_runner(const Context& context, std::size_t bytes) {
  const std::int64_t words = ceil_div(bytes / 2, sizeof(float));
  const std::int64_t copies =
      std::min<std::size_t>(3 * context.device().info().l2_bytes / bytes + 1, 64);
  const Tensor from = context.zeros(f32, {copies, words}), to = context.empty(f32, {copies, words});
  return [&stream = context.stream(), from, to, copies](int run) {
    stream.copy(to[run % copies].data(), from[run % copies].data(), to[0].span_bytes());
  };
}

Bench::Bench(Runtime& runtime, bool with_cublas)
    : runtime_(&runtime),
      host_(open_device({.device = "cpu", .quiet = true, .settings = {}})),
      cublas_(with_cublas ? open_cublas(runtime.context()) : nullptr) {}

Row Bench::measure(Row row, Contest& contest, const Contest::Guard& guard) {
  Pool pool(runtime_->device());
  const Context context(runtime_->device(), runtime_->stream(), pool);
  const autotune::Call& call = contest.call;
  const Scratch scratch(context, call);
  contest.settle(context, scratch, guard);

  const std::size_t winner = position_of_winner(contest);
  const Routine& routine = *contest.routines[winner];
  row.candidate = contest.entrants[winner].timing.candidate;
  const auto ours = [&](std::size_t entrant) -> Runner {
    return
        [&, entrant](int run) { context.run(*contest.routines[entrant], scratch.arguments(run)); };
  };
  std::vector<Runner> runners = {ours(winner)};
  const bool has_untuned = contest.entrants.front().timing.failure.empty();
  if (has_untuned && winner != 0) runners.push_back(ours(0));
  const std::size_t untuned = runners.size() - 1;

  row.error = corner_error(context, host_.context(), routine, call, scratch);
  const auto gemm = call.problem.as<ops::GemmProblem>();
  if (const auto peer = gemm && cublas_ ? cublas_->best_runner(*gemm, scratch) : std::nullopt) {
    runners.push_back(*peer);
    row.peer = is_plain_gemm(call) ? "cuBLASLt" : "cuBLASLt, no epilogue";
    if (is_plain_gemm(call)) {
      const auto result_of = [&](const Runner& runner) {
        return scratch.result(routine.plan(), [&] { runner(0); });
      };
      row.error = std::max(*row.error, distance(result_of(runners.front()), result_of(*peer)));
    }
  } else if (row.flops == 0) {
    runners.push_back(copy_runner(context, static_cast<std::size_t>(row.bytes)));
    row.peer = "copy";
  }
  if (row.error > allowed_error(call, routine.plan())) {
    row.failure = fmt::format("the result is wrong, by {:.1e}", *row.error);
  }

  const std::vector<double> times =
      race(context.stream(), runners,
           {.rotation = scratch.copies(), .burst_milliseconds = 1.5, .rounds = 9});
  row.ms = times.front();
  if (has_untuned) row.untuned_ms = times[untuned];
  if (!row.peer.empty()) row.peer_ms = times.back();
  return row;
}

}  // namespace octile::bench
