// Runs the kernel of rms_norm_op.cpp, on the GPU if there is one, and checks it against a plain
// loop. `rms_norm cpu sm_90a` runs it as Hopper would, on the checking interpreter.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "octile/runtime/device/open.h"
#include "octile/runtime/tensor/runtime.h"
#include "rms_norm_op.h"

namespace {

using namespace octile;

// Relative to each element, or to 1 for small ones.
double worst_error(const std::vector<float>& y, const std::vector<float>& x, int width,
                   double factor) {
  double worst = 0;
  for (std::size_t first = 0; first < x.size(); first += width) {
    double squares = 0;
    for (int i = 0; i < width; ++i) squares += x[first + i] * x[first + i];
    for (int i = 0; i < width; ++i) {
      const double expected = factor * x[first + i] / std::sqrt(squares / width + 1e-5);
      const double error = std::abs(y[first + i] - expected) / std::max(std::abs(expected), 1.0);
      worst = std::isnan(error) ? INFINITY : std::max(worst, error);
    }
  }
  return worst;
}

bool run(const DeviceOptions& options) {
  constexpr int kRows = 9, kWidth = 1000;
  constexpr float kGain = 0.5F, kScale = 100;
  const Runtime runtime(open_device(options));
  const Context& context = runtime.context();
  const DType output = context.target().has_fp8() ? e4m3 : bf16;

  const Tensor x = context.empty(bf16, {kRows, kWidth});
  const Tensor gain = context.empty(f32, {kWidth});
  const Tensor y = context.empty(output, {kRows, kWidth});
  std::vector<float> values(x.size());
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = std::sin(i) * (1 + i / 500.0);
  context.write(x, values);
  context.write(gain, std::vector(kWidth, kGain));

  rms_norm(context, {{"x", x}, {"gain", gain}, {"y", y}, {"scale", kScale}});

  const double error =
      worst_error(context.read_floats(y), context.read_floats(x), kWidth, kGain * kScale);
  fmt::print("{} on {}: worst error {:.3f}\n", name_of(output), runtime.device().name(), error);
  fmt::print("{} candidates timed\n", runtime.device().counters().timed.load());
  return error <= 1.0 / 16;  // half a step of E4M3
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run({.device = argc > 1 ? argv[1] : "auto", .arch = argc > 2 ? argv[2] : ""}) ? 0 : 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
