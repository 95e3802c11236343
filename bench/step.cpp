#include "bench/step.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <map>

#include "bench/cases.h"
#include "bench/copy_speed.h"
#include "octile/autotune/example_call.h"
#include "octile/ops/gemm/gemm.h"
#include "octile/runtime/device/routine.h"
#include "octile/runtime/train/trainer.h"
#include "octile/runtime/tuning/benchmark.h"

namespace octile::bench {
namespace {

// The speeds that this device reaches at best, measured when first asked for.
class Floors {
 public:
  explicit Floors(const Context& context)
      : context_(context), bytes_per_ms_(copy_bytes_per_ms(context)) {}

  double milliseconds(const Row& row, const std::optional<autotune::Call>& call) {
    const double moving = row.bytes / bytes_per_ms_;
    if (row.flops == 0) return moving;
    const auto gemm = call->problem.as<ops::GemmProblem>();
    const DType element = gemm ? gemm->b : tensor_of(*call, "q").element;
    return std::max(moving, row.flops / flops_per_ms(is_fp8(element) ? e4m3 : element));
  }

 private:
  double flops_per_ms(DType element) {
    double& known = flops_per_ms_[element];
    if (known > 0) return known;
    const int size = context_.device().info().is_gpu() ? 4096 : 512;
    const autotune::Call call =
        autotune::example_call(ops::GemmProblem{.m = size,
                                                .n = size,
                                                .k = size,
                                                .a = element,
                                                .b = element,
                                                .output = is_fp8(element) ? bf16 : element});
    const Scratch scratch(context_, call);
    const auto routine = choose_routine(context_.device(), call.problem);
    const Runner runner = [&](int run) { context_.run(*routine, scratch.arguments(run)); };
    known =
        flops_of(call) / benchmark(context_.stream(), {runner}, {.burst_milliseconds = 2}).front();
    return known;
  }

  Context context_;
  double bytes_per_ms_;
  std::map<DType, double> flops_per_ms_;
};

class MaskedPrompts final : public io::Dataset {
 public:
  MaskedPrompts(std::shared_ptr<const io::Dataset> windows, double share)
      : Dataset(windows->length()),
        windows_(std::move(windows)),
        masked_(std::lround(share * length())) {}

  void read(std::int64_t index, std::span<std::int32_t> window) const override {
    windows_->read(index, window);
    for (std::int32_t& id : window.subspan(1, masked_)) id = std::min(id, ~id);
  }

 private:
  std::shared_ptr<const io::Dataset> windows_;
  std::size_t masked_;
};

std::vector<ProfileRow> time_and_profile(const Context& context, const train::Job& job,
                                         StepResults& results) {
  using Seconds = std::chrono::duration<double>;
  const auto start = std::chrono::steady_clock::now();
  train::Trainer trainer(context, job);
  trainer.compile();
  trainer.take_steps(1);
  results.first_step_seconds = Seconds(std::chrono::steady_clock::now() - start).count();

  constexpr int kMostWarmingSteps = 8;
  constexpr double kTimedMilliseconds = 1000;
  for (int i = 0; i < kMostWarmingSteps && !trainer.is_warm(); ++i) trainer.take_steps(1);
  const double estimate = trainer.take_steps(2).front().milliseconds;
  const double steps =
      std::clamp<double>(kTimedMilliseconds / estimate, 2, trainer.kMaxStepsAtOnce);
  results.ms_per_step = trainer.take_steps(static_cast<int>(steps)).front().milliseconds;
  results.peak_bytes = context.device().peak_bytes();

  const auto step = [&](const Context& on) {
    trainer.plan_steady_step();
    trainer.state().step(on);
  };
  step(trainer.context());  // lets the host get ahead of the device
  return profile(trainer.context(), step);
}

}  // namespace

void mask_targets(train::Job& job, double share) {
  job.config.options.masked_targets = true;
  job.training = std::make_shared<MaskedPrompts>(job.training, share);
}

StepResults measure_step(const Context& context, const train::Job& job) {
  StepResults results;
  StepResults profiled = beside_floors(context, time_and_profile(context, job, results));
  results.profile = std::move(profiled.profile);
  results.counts = std::move(profiled.counts);
  return results;
}

StepResults beside_floors(const Context& context, const std::vector<ProfileRow>& profiled) {
  StepResults results{.profile = {describe(context.device())}};
  Floors floors(context);
  for (const ProfileRow& one : profiled) {
    Row row = one.call ? describe_call(*one.call) : Row{.op = one.name};
    row.group = row.op;
    row.ms = one.milliseconds;
    row.flops *= one.count;
    row.bytes = static_cast<double>(one.bytes);
    // How much work such an op found is known only to the device.
    const auto is_real_rows = [](const auto& argument) { return argument.name == "real_rows"; };
    if (one.call && std::ranges::any_of(one.call->arguments, is_real_rows))
      row.flops = row.bytes = 0;
    row.peer = "floor";
    row.peer_ms = floors.milliseconds(row, one.call);
    results.profile.rows.push_back(row);
    results.counts.push_back(one.count);
  }
  return results;
}

}  // namespace octile::bench
