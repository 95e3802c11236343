#include "octile/runtime/convert/rounding.h"

#include <cmath>

#include "octile/runtime/models/inference_gpt.h"
#include "tests/support/gpt_fixture.h"

namespace octile::convert {
namespace {

using RoundingTest = DeviceTest;

TEST_F(RoundingTest, FeedbackLowersTheErrorInTheOutputs) {
  constexpr int kTokens = 40, kInputs = kRoundingGroup + 30, kOutputs = 20;
  // Inputs that share a large part, and one that is always zero.
  std::vector<float> x = random_floats(kTokens * kInputs, 1, 0.2F);
  const std::vector<float> shared = random_floats(kInputs, 2);
  for (int at = 0; at < x.size(); ++at)
    x[at] = at % kInputs == 7 ? 0 : x[at] + shared[at % kInputs];
  InputMoments moments(kInputs * kRoundingGroup);
  for (int at = 0; at < x.size(); ++at) {
    const int input = at % kInputs, first = input / kRoundingGroup * kRoundingGroup;
    for (int other = first; other < std::min(first + kRoundingGroup, kInputs); ++other) {
      moments[input * kRoundingGroup + other - first] += x[at] * x[at - input + other];
    }
  }

  const std::vector<float> exact = random_floats(kOutputs * kInputs, 3);
  const auto output_error = [&](const models::HostTensor& rounded) {
    const std::vector<float> weight = rounded.values();
    double squares = 0;
    for (int token = 0; token < kTokens; ++token) {
      for (int first = 0; first < weight.size(); first += kInputs) {
        double error = 0;
        for (int i = 0; i < kInputs; ++i)
          error += (weight[first + i] - exact[first + i]) * x[token * kInputs + i];
        squares += error * error;
      }
    }
    return std::sqrt(squares);
  };
  const auto weight = models::HostTensor::of(f32, {kOutputs, kInputs}, exact);
  EXPECT_LT(output_error(round_with_feedback(weight, moments)), output_error(weight.as(e4m3)) / 2);
}

TEST_F(RoundingTest, MomentsSumOverEveryWindow) {
  constexpr int kWidth = kRoundingGroup + 8;
  const GptConfig config{.vocabulary = 9,
                         .positions = 4,
                         .width = kWidth,
                         .heads = 1,
                         .layers = 1,
                         .hidden = 16,
                         .head_size = 16};
  GptHarness gpt(context(), config, {Precision::fp32}, 1, 4);
  // With no gain, the norm gives its bias for every token.
  const std::vector<float> bias = random_floats(kWidth, 1);
  Parameters& parameters = gpt.model.parameters();
  context().write(parameters.at("blocks.0.attention.norm.weight").value,
                  std::vector<float>(kWidth));
  context().write(parameters.at("blocks.0.attention.norm.bias").value, bias);

  std::vector<float> expected(kWidth * kRoundingGroup);
  for (int i = 0; i < kWidth; ++i) {
    for (int j = 0; j < kWidth; ++j) {
      if (i / kRoundingGroup != j / kRoundingGroup) continue;
      expected[i * kRoundingGroup + j % kRoundingGroup] = 6 * bias[i] * bias[j];
    }
  }
  InferenceGpt model(context(), gpt.model);
  const auto moments = measure_inputs(context(), model, std::vector{1, 2, 3, 4, 5, 6, 7}, 4, {});
  EXPECT_EQ(moments.size(), 4);
  EXPECT_LT(relative_error(moments.at("blocks.0.attention.qkv"), expected), on_gpu() ? 2e-3 : 1e-6);
}

}  // namespace
}  // namespace octile::convert
