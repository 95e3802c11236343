#include "bench/measure.h"

#include <algorithm>

#include "bench/copy_speed.h"
#include "bench/corner_check.h"
#include "bench/cusparse.h"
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

std::size_t position_of_winner(const TuningRun& tuning) {
  const std::vector<autotune::Timing> timings = settled_timings(tuning.candidates);
  const autotune::Timing* winner = fastest(timings);
  if (winner == nullptr) throw Error("every candidate failed; the first: " + timings.at(0).failure);
  return winner - timings.data();
}

double traffic_of(const autotune::Call& call, const ops::Plan& plan) {
  double bytes = 0;
  for (const auto& [name, value] : call.arguments) bytes += traffic_bytes(plan, {name, value});
  return bytes;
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

Bench::Bench(Runtime& runtime, bool with_cublas)
    : runtime_(&runtime),
      host_(open_device({.device = "cpu", .quiet = true, .settings = {}})),
      cublas_(with_cublas ? open_cublas(runtime.context()) : nullptr) {}

std::optional<Peer> Bench::find_peer(const Context& context, const ops::GemmProblem& problem,
                                     const Scratch& scratch) const {
  if (problem.epilogue.has_parts()) return std::nullopt;  // `c` has not the product's shape
  if (!problem.b_sparse) return cublas_ ? cublas_->peer(problem, scratch) : std::nullopt;
  return context.device().info().is_gpu() ? cusparse_peer(context, scratch) : std::nullopt;
}

Row Bench::measure(const Case& one, TuningRun& tuning, const TuningRun::Guard& guard) {
  Row row = one.row;
  Pool pool(runtime_->device());
  const Context context(runtime_->device(), runtime_->stream(), pool);
  const autotune::Call& call = tuning.call;
  const Scratch scratch(context, call, one.integers);
  tuning.settle(context, scratch, guard);

  const std::size_t winner = position_of_winner(tuning);
  const Routine& routine = *tuning.routines[winner];
  row.candidate = tuning.candidates[winner].timing.candidate;
  if (row.bytes == 0) row.bytes = traffic_of(call, routine.plan());
  const auto ours = [&](std::size_t candidate) -> Runner {
    return [&, candidate](int run) {
      context.run(*tuning.routines[candidate], scratch.arguments(run));
    };
  };
  std::vector<Runner> runners = {ours(winner)};
  const bool has_untuned = tuning.candidates.front().timing.failure.empty();
  if (has_untuned && winner != 0) runners.push_back(ours(0));
  const std::size_t untuned = runners.size() - 1;

  row.error = corner_error(context, host_.context(), routine, call, scratch);
  const auto gemm = call.problem.as<ops::GemmProblem>();
  if (const auto peer = gemm ? find_peer(context, *gemm, scratch) : std::nullopt) {
    runners.push_back(peer->timed);
    row.peer = peer->name + (is_plain_gemm(call) ? "" : ", no epilogue");
    if (is_plain_gemm(call)) {
      const auto result_of = [&](const Runner& runner) {
        return scratch.result(routine.plan(), [&] { runner(0); });
      };
      row.error = std::max(row.error.value_or(0),
                           distance(result_of(runners.front()), result_of(peer->checked)));
    }
  }
  if (row.error > allowed_error(call, routine.plan())) {
    row.failure = fmt::format("the result is wrong, by {:.1e}", *row.error);
  }

  const std::vector<double> times =
      benchmark(context.stream(), runners,
                {.rotation = scratch.copies(), .burst_milliseconds = 1.5, .rounds = 9});
  row.ms = times.front();
  if (has_untuned) row.untuned_ms = times[untuned];
  if (!row.peer.empty()) row.peer_ms = times.back();
  if (row.flops == 0) {
    if (!copy_bytes_per_ms_) copy_bytes_per_ms_ = copy_bytes_per_ms(context);
    row.peer = "copy";
    row.peer_ms = row.bytes / *copy_bytes_per_ms_;
  }
  return row;
}

}  // namespace octile::bench
