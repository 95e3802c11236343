// A fused kernel of one's own: RMSNorm with its result cast to FP8. It runs on the GPU if there is
// one, and checks itself against a plain loop. docs/writing-kernels.md explains it.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "octile/compiler/ir/functions.h"
#include "octile/runtime/device/open.h"
#include "octile/runtime/tensor/runtime.h"

namespace {

using namespace octile;
using namespace octile::ir;

Kernel rms_norm(int width, DType output) {
  Builder k("rms_norm");
  const Global x = k.input("x", bf16, {dynamic, width});
  const Global gain = k.input("gain", f32, {width});
  const Global y = k.output("y", output, {dynamic, width});
  const Value scale = k.scalar("scale", f32);
  k.grid(x.extent(0));

  const Value row = k.program_id(0);
  const Value v = cast(f32, x.load({row, 0}, {1, width}));
  const Value normed = v * rsqrt(mean(v * v) + 1e-5F) * gain.load({0}, {1, width});
  y.store({row, 0}, cast(output, normed * scale));
  return k.finish();
}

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

bool run() {
  constexpr int kRows = 9, kWidth = 1000;
  constexpr float kGain = 0.5F, kScale = 100;
  const Runtime runtime(open_device());
  const Context& context = runtime.context();
  const DType output = context.target().has_fp8() ? e4m3 : bf16;

  const Tensor x = context.empty(bf16, {kRows, kWidth});
  const Tensor gain = context.empty(f32, {kWidth});
  const Tensor y = context.empty(output, {kRows, kWidth});
  std::vector<float> values(x.size());
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = std::sin(i) * (1 + i / 500.0);
  context.write(x, values);
  context.write(gain, std::vector(kWidth, kGain));

  context.run(rms_norm(kWidth, output), {{"x", x}, {"gain", gain}, {"y", y}, {"scale", kScale}});

  const double error =
      worst_error(context.read_floats(y), context.read_floats(x), kWidth, kGain * kScale);
  fmt::print("{} on {}: worst error {:.3f}\n", name_of(output), runtime.device().name(), error);
  return error <= 1.0 / 16;  // half a step of E4M3
}

}  // namespace

int main() {
  try {
    return run() ? 0 : 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
