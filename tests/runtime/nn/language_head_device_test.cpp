#include "octile/runtime/nn/language_head.h"

#include <algorithm>
#include <cmath>

#include "tests/support/op_fixture.h"

namespace octile {
namespace {

constexpr int kTokens = 600, kClasses = 200, kWidth = 32;
constexpr float kWeight = 0.5;

struct Outcome {
  double loss = 0;
  std::vector<double> d_x, d_weight;
};

struct Case {
  Precision precision = Precision::bf16;
  Recipe recipe;
  HeadOptions options;
  float deviation = 0.3F;  // of the weight
  float logit_scale = 1;
};

// Targets, of which `counted` in every 10 are not masked.
std::vector<std::int32_t> draw_targets(int counted) {
  std::vector<std::int32_t> targets(kTokens);
  for (int i = 0; i < kTokens; ++i) targets[i] = i * 7 % 10 < counted ? i * 37 % kClasses : -1;
  return targets;
}

// RMSNorm with a gain of 1, the projection and the mean loss, on every token, in FP64.
Outcome reference(const std::vector<float>& x, const std::vector<float>& weight,
                  const std::vector<std::int32_t>& targets, double logit_scale) {
  const auto count = std::ranges::count_if(targets, [](int target) { return target >= 0; });
  Outcome result{0, std::vector<double>(x.size()), std::vector<double>(weight.size())};
  for (int token = 0; token < kTokens; ++token) {
    if (targets[token] < 0) continue;
    std::vector<double> normed(&x[token * kWidth], &x[token * kWidth] + kWidth), d_normed(kWidth);
    double squares = 0;
    for (const double value : normed) squares += value * value;
    const double rms = std::sqrt(squares / kWidth + 1e-5);
    for (double& value : normed) value /= rms;

    std::vector<double> logits(kClasses);
    for (int i = 0; i < kClasses * kWidth; ++i)
      logits[i / kWidth] += logit_scale * weight[i] * normed[i % kWidth];
    double denominator = 0;
    for (const double logit : logits) denominator += std::exp(logit);
    result.loss += kWeight * (std::log(denominator) - logits[targets[token]]) / count;
    for (int i = 0; i < kClasses * kWidth; ++i) {
      const double error =
          std::exp(logits[i / kWidth]) / denominator - (i / kWidth == targets[token]);
      const double d_product = error * logit_scale * kWeight / count;
      result.d_weight[i] += d_product * normed[i % kWidth];
      d_normed[i % kWidth] += d_product * weight[i];
    }
    double along = 0;
    for (int i = 0; i < kWidth; ++i) along += d_normed[i] * normed[i] / kWidth;
    for (int i = 0; i < kWidth; ++i)
      result.d_x[token * kWidth + i] = (d_normed[i] - along * normed[i]) / rms;
  }
  return result;
}

class LanguageHeadTest : public OpTest {
 protected:
  // Three chunks, the last of them short. Each list of targets takes a step, on the same head.
  static void check(const Context& on, Case with,
                    const std::vector<std::vector<std::int32_t>>& steps, double tolerance) {
    with.options.logits_at_once = 256 * kClasses;
    Parameters parameters;
    ScalingState scaling(with.recipe);
    const Scope scope = Scope(parameters, scaling, with.precision).with_style({.rms_norm = true});
    Parameter& weight = scope.matrix("weight", kClasses, kWidth);
    const LanguageHead head(scope, weight, {with.logit_scale}, with.options);
    parameters.allocate(on);
    scaling.allocate(on);
    parameters.initialize(on, 0);
    const std::vector<float> x = representable_floats(bf16, kTokens * kWidth, 1);
    const std::vector<float> w = representable_floats(bf16, kClasses * kWidth, 2, with.deviation);
    on.write(weight.value, w);
    parameters.changed();

    for (const std::vector<std::int32_t>& targets : steps) {
      const Tensor loss = on.zeros(f32, {1});
      weight.gradient = {};
      const Tensor d_x = head.add_loss(on, Mode::training,
                                       make_tensor(on, scope.activation(), {kTokens, kWidth}, x),
                                       make_integers(on, {4, kTokens / 4}, targets), loss, kWeight);
      scaling.update(on);
      const Outcome expected = reference(x, w, targets, with.logit_scale);
      EXPECT_NEAR(on.read_floats(loss)[0], expected.loss, tolerance / 4 * expected.loss);
      if (expected.loss == 0) {
        EXPECT_EQ(on.read_floats(d_x), std::vector<float>(x.size()));
        EXPECT_EQ(on.read_floats(weight.gradient), std::vector<float>(w.size()));
        continue;
      }
      EXPECT_LE(relative_error(on.read_floats(d_x), expected.d_x), tolerance);
      EXPECT_LE(relative_error(on.read_floats(weight.gradient), expected.d_weight), tolerance);
    }
  }

  // Without a GPU, Hopper's kernels run too.
  static void check(const Case& with, const std::vector<std::vector<std::int32_t>>& steps,
                    double tolerance) {
    check(context(), with, steps, tolerance);
    if (!on_gpu()) check(checked_context(90), with, steps, tolerance);
  }

  const std::vector<std::vector<std::int32_t>> any_count = {draw_targets(5), draw_targets(10),
                                                            draw_targets(1), draw_targets(0)};
};

TEST_F(LanguageHeadTest, SkippingMaskedTokensChangesNothing) {
  check({.precision = Precision::fp32, .options = {.masked_targets = true}}, any_count, 1e-4);
  if (allows_lean()) check({.options = {.masked_targets = true}}, any_count, 0.015);
}

TEST_F(LanguageHeadTest, AnFp8HeadSkipsThemUnderEveryRecipe) {
  if (!target().has_fp8()) GTEST_SKIP() << target().name() << " has no FP8";
  using Scaling = Recipe::Scaling;
  for (const Scaling scaling : {Scaling::delayed, Scaling::current, Scaling::block}) {
    check({Precision::fp8, {.scaling = scaling}, {.fp8 = true, .masked_targets = true}},
          {draw_targets(4), draw_targets(5), draw_targets(0)}, 0.15);
  }
}

TEST_F(LanguageHeadTest, TheProductMayComputeTheSoftmax) {
  if (!allows_lean()) GTEST_SKIP() << target().name() << " has no BF16";
  check({.options = {.fewest_logits_to_fuse = 0}}, {draw_targets(10)}, 0.015);
  check({.options = {.masked_targets = true, .fewest_logits_to_fuse = 0}, .logit_scale = 0.25},
        any_count, 0.015);
  if (!target().has_fp8()) return;
  // Delayed scaling has its first scale in the second step.
  check({.precision = Precision::fp8, .options = {.fp8 = true, .fewest_logits_to_fuse = 0}},
        {draw_targets(10), draw_targets(10)}, 0.15);
}

TEST_F(LanguageHeadTest, ThatSoftmaxTakesLogitsOfAnySize) {
  if (!allows_lean()) GTEST_SKIP() << target().name() << " has no BF16";
  // Losses of up to about 30, and of up to 200.
  for (const float deviation : {0.8F, 6.0F}) {
    const HeadOptions options{.masked_targets = true, .fewest_logits_to_fuse = 0};
    check({.options = options, .deviation = deviation}, {draw_targets(5)}, 0.06);
  }
}

}  // namespace
}  // namespace octile
