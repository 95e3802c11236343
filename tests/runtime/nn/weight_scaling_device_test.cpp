// Inference Linears that hold the codes and the scales of an FP8 checkpoint.
#include <cmath>

#include "octile/runtime/nn/inference_weights.h"
#include "octile/runtime/nn/linear.h"
#include "tests/support/op_fixture.h"
#include "tests/support/rejects.h"

namespace octile {
namespace {

constexpr int kScaledInputs = 192, kScaledOutputs = 256;  // the inputs end in half a block

// Where the inverse scale of an element of the weight is.
int scale_index(WeightScaling scaling, int row, int column) {
  if (scaling == WeightScaling::channel) return row;
  if (scaling == WeightScaling::block) return row / 128 * 2 + column / 128;
  return column / 128 * kScaledOutputs + row;
}

struct ScaledLinear {
  ScaledLinear(const Context& context, WeightScaling scaling, int groups = 1,
               std::vector<std::string> sparse = {})
      : held(context, {.weight_scaling = {{"fc", scaling}}}, std::move(sparse)),
        linear(Scope(parameters, no_scaling, Precision::fp8).with_weights(held) / "fc", groups,
               kScaledInputs, kScaledOutputs, {.bias = false}) {
    const HeldWeight& mine = held.weights.front();
    const Tensor& of = mine.channel_scales ? mine.channel_scales : mine.dense.inverse_scale;
    std::vector<float> scales = random_floats(of.size(), 1);
    for (float& scale : scales) scale = 0.05F * std::exp2(scale);
    if (mine.channel_scales) context.write(mine.dense.inverse_scale, std::vector{1.0F});
    context.write(of, scales);

    weight = representable_floats(e4m3, mine.dense.data.size(), 2);
    context.write(mine.dense.data, weight);
    for (int i = 0; i < weight.size(); ++i)
      weight[i] *= scales[scale_index(scaling, i / kScaledInputs, i % kScaledInputs)];
  }

  // Each group has as many tokens as the next.
  [[nodiscard]] std::vector<double> product(const std::vector<float>& x) const {
    const int tokens = x.size() / kScaledInputs;
    const int groups = weight.size() / kScaledInputs / kScaledOutputs;
    std::vector<double> y(tokens * kScaledOutputs);
    for (int i = 0; i < y.size(); ++i) {
      const int token = i / kScaledOutputs;
      const int row = token * groups / tokens * kScaledOutputs + i % kScaledOutputs;
      const float *a = &x[token * kScaledInputs], *b = &weight[row * kScaledInputs];
      for (int k = 0; k < kScaledInputs; ++k) y[i] += a[k] * b[k];
    }
    return y;
  }

  Parameters parameters;
  ScalingState no_scaling;
  InferenceWeights held;
  Linear linear;
  std::vector<float> weight;
};

// Powers of two below the largest, which every cast to E4M3 keeps exactly.
std::vector<float> exact_inputs(int tokens) {
  std::vector<float> x = random_floats(tokens * kScaledInputs, 3);
  for (float& value : x) value = std::copysign(std::exp2(std::round(value)), std::sin(99 * value));
  return x;
}

class WeightScalingTest : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (!IsSkipped() && !target().has_fp8()) GTEST_SKIP() << "this path has no FP8";
  }

  static std::vector<const Context*> contexts() {
    if (on_gpu()) return {&context()};
    return {&context(), &checked_context(90)};
  }
};

TEST_F(WeightScalingTest, EachScaleMeetsItsOwnElementsBeforeTheEpilogue) {
  using enum WeightScaling;
  constexpr int kHalf = kScaledOutputs / 2;
  for (const Context* where : contexts()) {
    for (const WeightScaling scaling : {channel, block, group}) {
      const ScaledLinear layer(*where, scaling);
      for (const int tokens : {1, 20}) {
        SCOPED_TRACE(testing::Message() << static_cast<int>(scaling) << ", " << tokens);
        const std::vector<float> values = exact_inputs(tokens);
        const Tensor x = make_tensor(*where, bf16, {tokens, kScaledInputs}, values);
        const QuantizedTensor operand = layer.linear.operand(*where, Mode::evaluation, x);
        const std::vector<double> product = layer.product(values);
        const Tensor y = layer.linear.project(*where, Mode::evaluation, operand);
        EXPECT_LE(relative_error(where->read_floats(y), product), 4e-3);

        std::vector<double> gated;
        for (int i = 0; i < tokens * kHalf; ++i) {
          const double* gate = &product[i / kHalf * kScaledOutputs + i % kHalf];
          gated.push_back(*gate / (1 + std::exp(-*gate)) * gate[kHalf]);
        }
        const Tensor hidden = where->empty(bf16, {tokens, kHalf});
        layer.linear.project(*where, Mode::evaluation, operand,
                             steps::activation(ops::Activation::silu().gated()), into(hidden));
        EXPECT_LE(relative_error(where->read_floats(hidden), gated), 8e-3);
      }
    }
  }
}

TEST_F(WeightScalingTest, EachExpertHasItsOwnScales) {
  const std::vector<float> values = exact_inputs(256);
  for (const Context* where : contexts()) {
    for (const WeightScaling scaling : {WeightScaling::channel, WeightScaling::block}) {
      const ScaledLinear layer(*where, scaling, 2);
      const Tensor y = layer.linear.on_groups(make_integers(*where, {2}, {128, 256}))
                           .forward(*where, Mode::evaluation,
                                    make_tensor(*where, bf16, {256, kScaledInputs}, values))
                           .output;
      EXPECT_LE(relative_error(where->read_floats(y), layer.product(values)), 4e-3);
    }
  }
}

TEST_F(WeightScalingTest, AWideWeightIsCastToTheSameForm) {
  using enum WeightScaling;
  const std::vector<float> values = exact_inputs(4);
  const Tensor x = make_tensor(context(), bf16, {4, kScaledInputs}, values);
  for (const WeightScaling scaling : {channel, block, group}) {
    ScaledLinear layer(context(), scaling);
    layer.weight = exact_inputs(kScaledOutputs);
    layer.held.weights.front().set(
        context(), make_tensor(context(), f32, {kScaledOutputs, kScaledInputs}, layer.weight));
    const Tensor y = layer.linear.forward(context(), Mode::evaluation, x).output;
    EXPECT_LE(relative_error(context().read_floats(y), layer.product(values)), 4e-3);
  }
}

TEST_F(WeightScalingTest, FormsThatNoKernelTakesAreRejected) {
  EXPECT_REJECTS(ScaledLinear(context(), WeightScaling::group, 2), "stack of experts");
  EXPECT_REJECTS(ScaledLinear(context(), WeightScaling::channel, 1, {"fc"}), "only one scale");
}

}  // namespace
}  // namespace octile
