#include "octile/runtime/train/run_plans.h"

#include <algorithm>

#include "octile/runtime/train/stride_check.h"
#include "octile/runtime/train/train_state.h"

namespace octile::train {
namespace {

class DryCollective final : public ranks::Collective {
 public:
  using Collective::Collective;
  void start(Stream&, std::span<const ranks::Reduction>) override {}
  void start_reduce_scatter(Stream&, std::span<const ranks::Shard>) override {}
  void start_all_gather(Stream&, std::span<const ranks::Shard>) override {}
  void finish(Stream&) override {}
};

}  // namespace

std::size_t RunPlans::arena_bytes() const {
  return std::max({calibrating_step.bytes, recasting_step.bytes, steady_step.bytes,
                   full_evaluation.bytes, last_evaluation.bytes, generation.bytes});
}

RunPlans plan_run(DryRun& dry, const Job& job, bool with_collective) {
  const Context& context = dry.context();
  const RunConfig& config = job.config;
  DryCollective collective(job.world.size(), job.world.rank());
  TrainState state(context, config, with_collective ? &collective : nullptr);
  state.initialize(context, config.seed);
  RunPlans plans{.resident_bytes = dry.live_bytes()};

  const auto step = [&] { state.step(context); };
  plans.calibrating_step = dry.plan(step);
  state.model().parameters().changed();
  // Monitoring adds kernels, but no temporaries.
  state.model().scaling().set_monitoring(!job.out.empty());
  plans.recasting_step = dry.plan(step);
  state.model().scaling().set_monitoring(false);
  plans.steady_step = dry.plan(step);

  const auto plan_evaluation = [&](std::int64_t count) {
    if (count == 0) return MemoryPlan();
    const std::vector<std::int32_t> windows(count * (config.length + 1));
    return dry.plan([&] { std::ignore = state.evaluate(context, windows); });
  };
  // Each save measures the loss of its weights.
  if (job.held_out || !job.out.empty()) plans.full_evaluation = plan_evaluation(config.batch);
  if (job.held_out) {
    plans.last_evaluation = plan_evaluation(job.held_out->size() % config.batch);
  } else {
    plans.generation = dry.plan([&] { check_stride(context, state.model(), config.seed); });
  }
  return plans;
}

}  // namespace octile::train
