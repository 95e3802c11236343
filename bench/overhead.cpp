#include "bench/overhead.h"

#include <algorithm>
#include <chrono>

#include "bench/cases.h"
#include "octile/ops/gemm/gemm.h"
#include "octile/runtime/device/routine.h"
#include "octile/runtime/memory/runtime.h"
#include "octile/runtime/tuning/scratch.h"

namespace octile::bench {
namespace {

double host_milliseconds(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
      .count();
}

Row compile_row(Device& device, const Case& one) {
  return {.op = "compile",
          .shape = one.row.shape,
          .variant = one.row.variant,
          .ms = host_milliseconds([&] { choose_routine(device, one.call.problem)->compile(); })};
}

// From the problem and the named tensors to the driver's return, as a layer would launch it.
Row launch_row(const Context& context, const Case& one) {
  constexpr int kLaunches = 200;  // too few to fill the driver's queue and make the host wait
  constexpr int kRounds = 15;
  const Scratch scratch(context, one.call);
  const ops::GemmProblem problem = *one.call.problem.as<ops::GemmProblem>();
  const auto scale = [&](auto name) { return is_fp8(problem.a) ? scratch.tensor(name) : Tensor(); };
  const Tensor a = scratch.tensor("a"), b = scratch.tensor("b"), c = scratch.tensor("c");
  const Tensor a_scale = scale("a_inverse_scale"), b_scale = scale("b_inverse_scale");

  std::vector<double> samples(kRounds);
  for (double& sample : samples) {
    sample = host_milliseconds([&] {
      for (int i = 0; i < kLaunches; ++i) {
        context.run(problem, {{"a", a},
                              {"a_inverse_scale", a_scale},
                              {"b", b},
                              {"b_inverse_scale", b_scale},
                              {"c", c}});
      }
    });
    context.stream().synchronize();
  }
  std::ranges::sort(samples);
  return {.op = "launch",
          .shape = one.row.shape,
          .variant = one.row.variant,
          .ms = samples[kRounds / 2] / kLaunches};
}

}  // namespace

Results measure_overhead(DeviceOptions options) {
  options.settings = {};
  const Runtime runtime(open_device(options));
  Device& device = runtime.device();
  Results results{describe(device)};
  for (const Case& one : make_cases("gemm", {"4096x4096x4096"}, device.target(), false)) {
    results.rows.push_back(compile_row(device, one));
  }
  // On the CPU a launch includes the work, so that is kept small.
  const std::string shape = device.info().is_gpu() ? "256x256x256" : "1x1x1";
  const Case first = make_cases("gemm", {shape}, device.target(), false).front();
  results.rows.push_back(launch_row(runtime.context(), first));
  return results;
}

}  // namespace octile::bench
