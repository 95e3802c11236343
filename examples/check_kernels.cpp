// Runs the kernels of docs/writing-kernels.md, and checks them against plain loops.
//   check_kernels              on the GPU if there is one, or else on the CPU
//   check_kernels cpu sm_90a   as Hopper would, on the checking interpreter
//   check_kernels ptx sm_80    prints their PTX instead
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "kernels.h"
#include "octile/compiler/nvptx/compile.h"
#include "octile/runtime/device/open.h"
#include "octile/runtime/memory/runtime.h"
#include "rms_norm_op.h"

namespace {

using namespace octile;

Tensor random_tensor(const Context& context, DType type, const std::vector<std::int64_t>& extents) {
  static std::mt19937 random;
  const Tensor tensor = context.empty(type, extents);
  std::vector<float> values(tensor.size());
  std::ranges::generate(values, [] { return std::normal_distribution<float>()(random); });
  context.write(tensor, values);
  return tensor;
}

// Errors are relative to each element, or to 1 for small ones.
void expect(std::string_view kernel, const std::vector<float>& result, double tolerance,
            const std::function<double(int)>& expected) {
  double worst = 0;
  for (int i = 0; i < std::ssize(result); ++i) {
    const double exact = expected(i);
    const double error = std::abs(result[i] - exact) / std::max(std::abs(exact), 1.0);
    worst = std::isnan(error) ? INFINITY : std::max(worst, error);
  }
  fmt::print("{}: worst error {:.4f}\n", kernel, worst);
  if (worst > tolerance) throw std::runtime_error(fmt::format("{} is wrong", kernel));
}

void check_vector_add(const Context& context) {
  const Tensor a = random_tensor(context, f32, {2501});
  const Tensor b = random_tensor(context, f32, {2501});
  const Tensor c = context.empty(f32, {2501});
  context.run(vector_add(), {{"a", a}, {"b", b}, {"c", c}});

  const std::vector<float> left = context.read_floats(a), right = context.read_floats(b);
  expect("vector_add", context.read_floats(c), 0, [&](int i) { return left[i] + right[i]; });
}

DType narrowest(const Target& target) { return target.has_fp8() ? e4m3 : bf16; }

void check_rms_norm(const Context& context) {
  constexpr int kRows = 9, kWidth = 1000;
  constexpr float kScale = 20;
  const Tensor x = random_tensor(context, bf16, {kRows, kWidth});
  const Tensor gain = random_tensor(context, f32, {kWidth});
  const Tensor y = context.empty(narrowest(context.target()), {kRows, kWidth});
  rms_norm(context, {{"x", x}, {"gain", gain}, {"y", y}, {"scale", kScale}});

  const std::vector<float> inputs = context.read_floats(x), gains = context.read_floats(gain);
  std::vector<double> squares(kRows);
  for (int i = 0; i < kRows * kWidth; ++i) squares[i / kWidth] += inputs[i] * inputs[i];
  expect("rms_norm", context.read_floats(y), 1.0 / 16, [&](int i) {  // half a step of E4M3
    return inputs[i] / std::sqrt(squares[i / kWidth] / kWidth + 1e-5) * gains[i % kWidth] * kScale;
  });
}

void check_gemm(const Context& context, const ir::Kernel& gemm) {
  constexpr int kM = 300, kN = 200, kK = 333;  // none is a whole number of tiles
  const Tensor a = random_tensor(context, bf16, {kM, kK});
  const Tensor b = random_tensor(context, bf16, {kN, kK});
  const Tensor c = context.empty(bf16, {kM, kN});
  context.run(gemm, {{"a", a}, {"b", b}, {"c", c}});

  const std::vector<float> left = context.read_floats(a), right = context.read_floats(b);
  expect(gemm.name, context.read_floats(c), 1.0 / 128, [&](int i) {  // a step of BF16
    const float* row = &left[i / kN * kK];
    const float* column = &right[i % kN * kK];
    double total = 0;
    for (int term = 0; term < kK; ++term) total += row[term] * column[term];
    return total;
  });
}

void check_all(const DeviceOptions& options) {
  const Runtime runtime(open_device(options));
  const Context& context = runtime.context();
  fmt::print("on {}\n", runtime.device().name());
  check_vector_add(context);
  check_rms_norm(context);
  check_gemm(context, plain_gemm());
  check_gemm(context, pipelined_gemm(context.target()));
  fmt::print("{} candidates timed\n", runtime.device().counters().timed.load());
}

void print_ptx(const Target& target) {
  for (const ir::Kernel& kernel : {vector_add(), rms_norm_kernel(1024, narrowest(target), 4),
                                   plain_gemm(), pipelined_gemm(target)}) {
    fmt::print("{}", nvptx::compile(kernel, target).ptx);
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const std::string device = argc > 1 ? argv[1] : "auto", arch = argc > 2 ? argv[2] : "";
    if (device == "ptx") {
      print_ptx(Target::parse(arch.empty() ? "sm_90a" : arch));
    } else {
      check_all({.device = device, .arch = arch});
    }
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
