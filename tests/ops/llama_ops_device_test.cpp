#include <cmath>

#include "octile/ops/activation_ops.h"
#include "octile/ops/cast.h"
#include "octile/ops/cross_entropy.h"
#include "octile/ops/layer_norm.h"
#include "octile/ops/rotary.h"
#include "octile/runtime/functional/loss.h"
#include "tests/ops/fp8_fixture.h"

namespace octile {
namespace {

using LlamaOpTest = OpTest;

TEST_F(LlamaOpTest, RmsNorm) {
  constexpr double kLargeEpsilon = 0.25;
  for (const auto& [rows, width] : {std::pair{9, 13}, {35, 576}}) {
    const std::vector<float> x = representable_floats(bf16, rows * width, 1);
    const std::vector<float> d_y = representable_floats(bf16, rows * width, 2);
    const std::vector<float> gain = random_floats(width, 3);
    std::vector<double> y, d_x, d_gain(width), inverses;
    for (int at = 0; at < rows * width; at += width) {
      double square = kLargeEpsilon, along = 0;
      for (int i = 0; i < width; ++i) square += 1.0 * x[at + i] * x[at + i] / width;
      for (int i = 0; i < width; ++i) along += 1.0 * d_y[at + i] * gain[i] * x[at + i] / width;
      const double root = std::sqrt(square);
      inverses.push_back(1 / root);
      for (int i = 0; i < width; ++i) {
        y.push_back(x[at + i] / root * gain[i]);
        d_x.push_back((d_y[at + i] * gain[i] - along * x[at + i] / square) / root);
        d_gain[i] += d_y[at + i] * x[at + i] / root;
      }
    }

    const auto run = [&](const Context& c, const ops::Plan& plan) -> Results {
      const Tensor out = c.empty(bf16, {rows, width});
      const Tensor sums = c.zeros(f32, {width});
      c.run(plan,
            {{"x", make_tensor(c, bf16, {rows, width}, x)},
             {"d_y", make_tensor(c, bf16, {rows, width}, d_y)},
             {"gain", make_tensor(c, f32, {width}, gain)},
             {"epsilon", kLargeEpsilon},
             {"inverse_deviation", make_tensor(c, f32, {rows}, {inverses.begin(), inverses.end()})},
             {"y", out},
             {"d_x", out},
             {"d_gain", sums}});
      return {c.read_floats(out), c.read_floats(sums)};
    };
    expect_results(ops::LayerNormForward{rows, width, bf16, bf16, true},
                   {{"y", y, rounding_error(bf16)}, {"d_gain", std::vector<double>(width)}}, run);
    expect_results(ops::LayerNormBackward{rows, width, bf16, false, true},
                   {{"d_x", d_x, rounding_error(bf16)}, {"d_gain", d_gain, 1e-5}}, run);
  }
}

TEST_F(LlamaOpTest, SwigluOfAnyWidth) {
  constexpr double kStep = 1e-6;
  const auto silu = [](double x) { return x / (1 + std::exp(-x)); };
  for (const auto& [element, rows, columns] :
       {std::tuple{f32, 9, 13}, {bf16, 3, 301}, {bf16, 35, 520}}) {
    std::vector<float> x = representable_floats(element, rows * columns * 2, 1, 2);
    x[0] = -256;  // whose exponential overflows
    const std::vector<float> d_y = representable_floats(element, rows * columns, 2);
    std::vector<double> y(d_y.size()), d_x(x.size());
    for (std::size_t i = 0; i < y.size(); ++i) {
      const std::size_t gate = i + i / columns * columns, up = gate + columns;
      y[i] = silu(x[gate]) * x[up];
      d_x[gate] = d_y[i] * x[up] * (silu(x[gate] + kStep) - silu(x[gate] - kStep)) / (2 * kStep);
      d_x[up] = d_y[i] * silu(x[gate]);
    }

    const auto run_into = [&](int width) {
      return [&, width](const Context& c, const ops::Plan& plan) -> Results {
        const Tensor out = c.empty(element, {rows, width});
        c.run(plan, {{"x", make_tensor(c, element, {rows, 2 * columns}, x)},
                     {"d_y", make_tensor(c, element, {rows, columns}, d_y)},
                     {"y", out},
                     {"d_x", out}});
        return {c.read_floats(out)};
      };
    };
    expect_results(ops::Cast{.columns = columns,
                             .input = element,
                             .output = element,
                             .epilogue = ops::StepList::parse("gated_silu")},
                   {{"y", y, rounding_error(element)}}, run_into(columns));
    expect_results(ops::SwigluBackward{columns, element}, {{"d_x", d_x, rounding_error(element)}},
                   run_into(2 * columns));
  }
}

TEST_F(LlamaOpTest, SwigluDequantisesBothHalves) {
  const ops::Cast problem{.columns = 1,
                          .input = f16,
                          .output = f32,
                          .dequantize = true,
                          .epilogue = ops::StepList::parse("gated_silu")};
  // The gate is 2, and what it lets through is 3.
  expect_results(problem, {{"y", {2 / (1 + std::exp(-2.0)) * 3}, rounding_error(f32)}},
                 [](const Context& c, const ops::Plan& plan) -> Results {
                   const Tensor y = c.empty(f32, {1, 1});
                   c.run(plan, {{"x", make_tensor(c, f16, {1, 2}, {8, 12})},
                                {"x_inverse_scale", make_tensor(c, f32, {1}, {0.25})},
                                {"y", y}});
                   return {c.read_floats(y)};
                 });
}

TEST_F(LlamaOpTest, RotaryPositionsTurnEachHalfWithTheOther) {
  for (const auto& [element, heads, length, size] :
       {std::tuple{bf16, 9, 35, 128}, {bf16, 2, 5, 24}, {f32, 1, 3000, 8}}) {
    const int half = size / 2;
    const std::vector<float> x = representable_floats(element, 2 * heads * length * size, 1);
    std::vector<float> frequencies(half);
    for (int i = 0; i < half; ++i) frequencies[i] = std::ldexp(1.0F, -i % 11);
    for (const bool inverse : {false, true}) {
      std::vector<double> turned(x.size());
      for (std::size_t row = 0; row < x.size() / size; ++row) {
        for (int i = 0; i < half; ++i) {
          const std::size_t a = row * size + i, b = a + half;
          const double angle = (inverse ? -1.0 : 1.0) * (row % length) * frequencies[i];
          turned[a] = x[a] * std::cos(angle) - x[b] * std::sin(angle);
          turned[b] = x[b] * std::cos(angle) + x[a] * std::sin(angle);
        }
      }
      expect_results(
          ops::Rotate{size, element, inverse}, {{"x", turned, rounding_error(element)}},
          [&](const Context& c, const ops::Plan& plan) -> Results {
            const Tensor in = make_tensor(c, element, {2, heads, length, size}, x);
            c.run(plan, {{"x", in}, {"frequencies", make_tensor(c, f32, {half}, frequencies)}});
            return {c.read_floats(in)};
          });
    }
  }
}

TEST_F(LlamaOpTest, MaskedTargetsHaveNoLossAndNoGradient) {
  constexpr int kRows = 5, kClasses = 37, kFirst = 1;
  const std::vector<float> logits = random_floats(kRows * kClasses, 1);
  // The rows are a chunk, and targets outside it count too.
  for (const std::vector<std::int32_t>& targets :
       {std::vector{4, -1, 0, 36, -1, 7, -1, 2}, std::vector(8, -1)}) {
    const auto count = static_cast<double>(8 - std::ranges::count(targets, -1));
    std::vector<double> loss(1), gradient(logits.size());
    for (int row = 0; row < kRows; ++row) {
      const int target = targets[kFirst + row];
      if (target < 0) continue;
      const float* scores = &logits[row * kClasses];
      double total = 0;
      for (int i = 0; i < kClasses; ++i) total += std::exp(scores[i]);
      loss[0] += 3 * (std::log(total) - scores[target]) / count;
      for (int i = 0; i < kClasses; ++i) {
        gradient[row * kClasses + i] =
            3 * (std::exp(scores[i]) / total - (i == target ? 1 : 0)) / count;
      }
    }
    expect_results(ops::CrossEntropy{kRows, kClasses, f32, true, f32, true},
                   {{"loss", loss, 1e-5}, {"gradient", gradient, 1e-5}},
                   [&](const Context& c, const ops::Plan& plan) -> Results {
                     const Tensor in = make_tensor(c, f32, {kRows, kClasses}, logits);
                     const Tensor sum = c.zeros(f32, {1});
                     c.run(plan, {{"logits", in},
                                  {"targets", make_integers(c, {2, 4}, targets)},
                                  {"first", kFirst},
                                  {"weight", 3.0},
                                  {"loss", sum}});
                     return {c.read_floats(sum), c.read_floats(in)};
                   });
  }
}

TEST_F(LlamaOpTest, AMaskedRowOfVeryLowLogitsIsNoOverflow) {
  const Context& c = context();
  if (!target().has_fp8()) GTEST_SKIP() << "this path has no FP8";
  const Destination gradient = make_destination(c, e4m3, 2, 2, 2);
  add_cross_entropy(c, make_tensor(c, f32, {2, 2}, {-200, -200, 0, 0}),
                    make_integers(c, {1, 2}, {-1, 1}), c.zeros(f32, {1}),
                    {.gradient = gradient, .masked = true});
  EXPECT_EQ(c.read_floats(gradient.tensor.data), std::vector<float>({0, 0, 1, -1}));
  EXPECT_EQ(c.read_integers(gradient.cast.non_finite)[0], 0);
}

}  // namespace
}  // namespace octile
