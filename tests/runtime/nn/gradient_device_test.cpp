#include <cmath>

#include "octile/runtime/nn/transformer_layer.h"
#include "tests/support/gpt_fixture.h"

namespace octile {
namespace {

constexpr int kWidth = 16;
constexpr Sequences kSequences{2, 9};

double dot(const std::vector<float>& a, const std::vector<float>& b) {
  double sum = 0;
  for (std::size_t i = 0; i < a.size(); ++i) sum += 1.0 * a[i] * b.at(i);
  return sum;
}

class GradientTest : public DeviceTest {
 protected:
  // Checks the slope of `objective` along the gradient itself, and along random directions.
  static void expect_gradient(const std::string& name, const Tensor& value, const Tensor& gradient,
                              const std::function<double()>& objective) {
    const double step = on_gpu() ? 0.02 : 0.01;
    const std::vector<float> origin = context().read_floats(value);
    const std::vector<float> claimed = context().read_floats(gradient);
    const double norm = std::sqrt(dot(claimed, claimed));
    ASSERT_GT(norm, 0) << name;
    const std::size_t size = origin.size();
    for (const auto& direction : {claimed, random_floats(size, 7), random_floats(size, 8)}) {
      const double length = std::sqrt(dot(direction, direction));
      const auto objective_at = [&](double distance) {
        std::vector<float> moved = origin;
        for (std::size_t i = 0; i < size; ++i) moved[i] += distance * direction[i] / length;
        context().write(value, moved);
        return objective();
      };
      // A GPU's tanh has eleven good bits, which differences magnify.
      EXPECT_NEAR((objective_at(step) - objective_at(-step)) / (2 * step),
                  dot(claimed, direction) / length, norm * (on_gpu() ? 3e-2 : 3e-3))
          << name;
    }
    context().write(value, origin);
  }

  // Far from the initial values, so that no gain is 1, no bias is 0 and attention is not uniform.
  static void randomize(Parameters& parameters) {
    std::uint64_t seed = 100;
    for (const Parameter& parameter : parameters) {
      const float deviation = parameter.is_matrix() ? 0.3F : 0.7F;
      context().write(parameter.value, random_floats(parameter.value.size(), seed++, deviation));
    }
  }

  template <class Layer>
  void expect_gradients(const Layer& layer, const auto& forward) {
    parameters_.allocate(context());
    scaling_.allocate(context());
    randomize(parameters_);
    const Tensor x = random_tensor(context(), f32, {kSequences.tokens(), kWidth}, 1);
    auto [y, saved] = forward(x);
    const Tensor d_y = random_tensor(context(), f32, {y.extent(0), y.extent(1)}, 2);
    const Tensor d_x = layer.backward(context(), std::move(saved), d_y);

    const auto objective = [&] {
      return dot(context().read_floats(forward(x).output), context().read_floats(d_y));
    };
    expect_gradient("the input", x, d_x, objective);
    for (const Parameter& p : parameters_) expect_gradient(p.name, p.value, p.gradient, objective);
  }

  template <class Layer>
  void expect_gradients_of(const Layer& layer, auto... more) {
    expect_gradients(layer, [&](const Tensor& x) {
      return layer.forward(context(), Mode::training, x, more...);
    });
  }

  Parameters parameters_;
  ScalingState scaling_;
  Scope scope_{parameters_, scaling_, Precision::fp32};
};

TEST_F(GradientTest, Linear) { expect_gradients_of(Linear(scope_, kWidth, 13)); }

TEST_F(GradientTest, LayerNorm) {
  const LayerNorm layer(scope_, kWidth);
  expect_gradients(layer, [&](const Tensor& x) { return layer.forward(context(), x); });
}

TEST_F(GradientTest, LayerNormLinear) { expect_gradients_of(LayerNormLinear(scope_, kWidth, 21)); }

TEST_F(GradientTest, LayerNormMlp) { expect_gradients_of(LayerNormMlp(scope_, kWidth, 37)); }

TEST_F(GradientTest, SelfAttention) {
  expect_gradients_of(SelfAttention(scope_, kWidth, 2), kSequences);
}

TEST_F(GradientTest, TransformerLayer) {
  expect_gradients_of(TransformerLayer(scope_, kWidth, 40, 2), kSequences);
}

TEST_F(GradientTest, SwigluMlp) { expect_gradients_of(SwigluMlp(scope_, kWidth, 37)); }

TEST_F(GradientTest, LlamaBlockWithSharedKeys) {
  const Tensor frequencies = Rotary{.theta = 10}.frequencies(context(), 8);
  expect_gradients_of(
      TransformerLayer(scope_.with_style({true, 0.1F, false}), frequencies, kWidth, 21, {4, 2, 8}),
      kSequences);
}

TEST_F(GradientTest, MixtureOfExperts) {
  constexpr float kBalanceWeight = 30;
  const MixtureOfExperts layer(scope_, kWidth, 20, {4, 2}, true);
  parameters_.allocate(context());
  randomize(parameters_);
  // Five tokens, none of them near a tie between experts, where the objective jumps.
  const Tensor x = random_tensor(context(), f32, {5, kWidth}, 4);
  const Tensor d_y = random_tensor(context(), f32, {5, kWidth}, 2);
  const auto forward = [&] { return layer.forward(context(), Mode::training, x); };
  const Tensor d_x = layer.backward(context(), forward().saved, d_y, kBalanceWeight);

  const auto objective = [&] {
    const auto [y, saved] = forward();
    return dot(context().read_floats(y), context().read_floats(d_y)) +
           kBalanceWeight * context().read_floats(saved.routing.balance)[0];
  };
  expect_gradient("the input", x, d_x, objective);
  for (const Parameter& p : parameters_) expect_gradient(p.name, p.value, p.gradient, objective);
}

TEST_F(GradientTest, Gpt) {
  for (const bool tied : {false, true}) {
    // The head takes the 18 tokens in three chunks.
    GptHarness gpt(context(), {19, 12, kWidth, 2, 2, tied},
                   {.precision = Precision::fp32, .logits_at_once = 8 * 19}, 2, 9);
    randomize(gpt.model.parameters());
    gpt.forward_backward();
    for (const Parameter& p : gpt.model.parameters()) {
      expect_gradient(p.name, p.value, p.gradient, [&] { return gpt.evaluate(); });
    }
  }
}

TEST_F(GradientTest, LlamaWithMaskedTargets) {
  GptHarness gpt(context(), {19, 12, kWidth, 2, 1, true, 0, 2, Family::llama, 21, 1},
                 {.precision = Precision::fp32, .logits_at_once = 8 * 19, .masked_targets = true},
                 2, 6);
  gpt.targets = make_integers(context(), {2, 6}, {-1, -1, 3, 18, 0, -1, -1, 5, 5, 1, 7, 2});
  randomize(gpt.model.parameters());
  gpt.forward_backward();
  for (const Parameter& p : gpt.model.parameters()) {
    expect_gradient(p.name, p.value, p.gradient, [&] { return gpt.evaluate(); });
  }
}

TEST_F(GradientTest, TheCallerMayOwnTheParameters) {
  const Linear layer(scope_, 2, 1);
  const Tensor weight = make_tensor(context(), f32, {1, 2}, {2, 3});
  const Tensor d_weight = make_tensor(context(), f32, {1, 2}, {100, 100});
  parameters_.at("weight").value = weight;
  parameters_.at("weight").gradient = d_weight;
  parameters_.at("bias").value = make_tensor(context(), f32, {1}, {5});
  parameters_.allocate(context());

  const auto [y, saved] =
      layer.forward(context(), Mode::training, make_tensor(context(), f32, {1, 2}, {7, 11}));
  const Tensor d_x = layer.backward(context(), saved, make_tensor(context(), f32, {1, 1}, {2}));
  EXPECT_EQ(context().read_floats(y), std::vector<float>({52}));
  EXPECT_EQ(context().read_floats(d_x), std::vector<float>({4, 6}));
  EXPECT_EQ(context().read_floats(d_weight), std::vector<float>({114, 122}));
  EXPECT_EQ(context().read_floats(parameters_.at("bias").gradient), std::vector<float>({2}));
}

}  // namespace
}  // namespace octile
