#include "octile/runtime/nn/mixture_of_experts.h"
#include "tests/support/op_fixture.h"

namespace octile {
namespace {

using Scaling = Recipe::Scaling;

class ExpertsTest : public DeviceTest {
 protected:
  // Of the input and the weights, in a second pass, by when delayed scaling has its scales.
  static std::vector<std::vector<float>> gradients(Precision precision, Scaling recipe) {
    constexpr int kTokens = 150, kWidth = 144;
    const Context& c = context();
    Parameters parameters;
    ScalingState scaling({.scaling = recipe});
    const MixtureOfExperts layer(Scope(parameters, scaling, precision), kWidth,
                                 MlpSpec{128, ops::Activation::silu().gated(), false, {4, 2}},
                                 /*residual=*/false, /*has_norm=*/false);
    parameters.allocate(c);
    scaling.allocate(c);
    int seed = 0;
    for (const Parameter& weight : parameters) {
      c.write(weight.value, representable_floats(bf16, weight.value.size(), ++seed, 0.2F));
    }
    const Tensor x = random_tensor(c, bf16, {kTokens, kWidth}, ++seed);
    const Tensor d_y = random_tensor(c, bf16, {kTokens, kWidth}, ++seed);

    Tensor d_x;
    for (int pass = 0; pass < 2; ++pass) {
      parameters.clear_gradients(c);
      d_x = layer.backward(c, layer.forward(c, Mode::training, x).saved, d_y, 0);
      scaling.update(c);
    }
    std::vector<std::vector<float>> all = {c.read_floats(d_x)};
    for (const Parameter& weight : parameters) all.push_back(c.read_floats(weight.gradient));
    return all;
  }
};

// The router is BF16 either way, so each token has the same experts.
TEST_F(ExpertsTest, Fp8GradientsFollowThoseOfBf16UnderEachRecipe) {
  if (!target().has_fp8()) GTEST_SKIP() << "this path has no FP8";
  const auto expected = gradients(Precision::bf16, Scaling::delayed);
  for (const Scaling recipe : {Scaling::delayed, Scaling::current, Scaling::block}) {
    const auto actual = gradients(Precision::fp8, recipe);
    for (int i = 0; i < expected.size(); ++i) {
      const std::vector<double> wide(expected[i].begin(), expected[i].end());
      EXPECT_LE(relative_error(actual[i], wide), 0.15) << i;
    }
  }
}

}  // namespace
}  // namespace octile
