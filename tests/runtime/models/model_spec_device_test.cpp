#include "octile/runtime/models/model_spec.h"

#include <cmath>
#include <map>

#include "octile/runtime/infer/decoder.h"
#include "octile/runtime/models/inference_model.h"
#include "octile/runtime/nn/transformer_layer.h"
#include "octile/runtime/train/optimizer.h"
#include "tests/support/op_fixture.h"
#include "tests/support/rejects.h"

namespace octile {
namespace {

constexpr int kVocabulary = 40, kLength = 16;

// No two of its blocks are alike, and no family mixes their features so.
ModelSpec motley() {
  const BlockSpec after{.attention = {.heads = {4, 2, 16},
                                      .qk_norm = QkNorm::across_heads,
                                      .rope = make_rope({100}, 8),
                                      .options = {.window = 5}},
                        .mlp = {32, ops::Activation::gelu().gated(), false, {3, 2, true}},
                        .residual = {.pre_norm = false, .post_norm = true, .scale = 0.5F}};
  const BlockSpec before{.attention = {.heads = {4, 1, 16}, .qk_norm = QkNorm::per_head},
                         .mlp = {48, ops::Activation::silu()},
                         .residual = {.scale = 2}};
  return {.vocabulary = kVocabulary,
          .positions = kLength,
          .width = 32,
          .style = {.rms_norm = true},
          .embedding_scale = 30,
          .blocks = {after, before},
          .tied_head = true,
          .logits = {.scale = 4, .soft_cap = 2}};
}

class ModelSpecTest : public DeviceTest {
 protected:
  static std::vector<std::int32_t> ids() {
    std::vector<std::int32_t> all(kLength + 1);
    for (int i = 0; i < all.size(); ++i) all[i] = i * i % kVocabulary;
    return all;
  }

  static float loss_of(Model& model, bool with_gradients) {
    const Tensor window = make_integers(context(), {1, kLength + 1}, ids());
    const Tensor tokens = window.slice(1, 0, kLength), targets = window.slice(1, 1, kLength);
    const Tensor loss = context().zeros(f32, {1});
    with_gradients ? model.forward_backward(context(), tokens, targets, loss)
                   : model.evaluate(context(), tokens, targets, loss);
    return context().read_floats(loss)[0];
  }
};

TEST_F(ModelSpecTest, ParametersFollowFromTheBlocks) {
  const int attention = (128 + 96) * 33 + 2 * (32 * 64 + 32), qk_norms = 64 + 32 + 16 + 16;
  const int mixture = 3 * 32 + 3 * (64 * 32 + 32 * 32), dense = 48 * 32 + 48 + 32 * 48 + 32;
  EXPECT_EQ(motley().parameter_count(),
            kVocabulary * 32 + attention + qk_norms + mixture + dense + 5 * 32);
  EXPECT_EQ(motley().linears({"*.fc2"}).front().experts, 3);
  EXPECT_EQ(motley().linears({"blocks"}).size(), 8);
}

TEST_F(ModelSpecTest, ABlockWithRopeDoesNotRunWithoutIt) {
  Parameters parameters;
  ScalingState scaling;
  const TransformerLayer block(Scope(parameters, scaling, Precision::fp32), 32, motley().blocks[0]);
  parameters.allocate(context());
  EXPECT_REJECTS(std::ignore = block.forward(context(), Mode::evaluation,
                                             context().zeros(f32, {4, 32}), {1, 4}),
                 "needs its frequencies");
}

TEST_F(ModelSpecTest, EachGradientIsTheSlopeOfTheLoss) {
  Model model(context(), motley(), {.precision = Precision::fp32, .balance_weight = 0});
  model.parameters().initialize(context(), 1);
  loss_of(model, true);
  // A GPU's tanh is too coarse for small differences.
  const float rise = on_gpu() ? 2e-3F : 2e-4F, tolerance = on_gpu() ? 0.25F : 0.05F;
  for (const Parameter& parameter : model.parameters()) {
    const std::vector<float> values = context().read_floats(parameter.value);
    const std::vector<float> gradient = context().read_floats(parameter.gradient);
    double squares = 0;
    for (const float x : gradient) squares += x * x;
    // A step that would raise the loss by `rise`, but none so long that tokens change experts.
    const double longest = parameter.name.ends_with("router.weight") ? 0.002 : 0.02;
    const double step = std::min(rise / squares, longest / std::sqrt(squares));
    const auto loss_at = [&](double along) {
      std::vector<float> moved = values;
      for (std::size_t i = 0; i < moved.size(); ++i) moved[i] += along * gradient[i];
      context().write(parameter.value, moved);
      return loss_of(model, false);
    };
    const double found = (loss_at(step) - loss_at(-step)) / 2;
    EXPECT_NEAR(found, step * squares, tolerance * step * squares + rise / 100) << parameter.name;
    loss_at(0);
  }
}

TEST_F(ModelSpecTest, TheOptimizerLeavesFrozenParametersAlone) {
  Model model(context(), motley(), {.precision = Precision::fp32});
  model.parameters().initialize(context(), 1);
  std::map<std::string, std::vector<float>> before;
  for (Parameter& parameter : model.parameters()) {
    parameter.frozen = !parameter.name.starts_with("blocks.1.");
    before[parameter.name] = context().read_floats(parameter.value);
  }
  AdamW optimizer(context(), model.parameters(), model.scaling(), {.weight_decay = 1});
  optimizer.set_learning_rate(context(), 0.1F);
  loss_of(model, true);
  optimizer.step(context());
  for (const Parameter& parameter : model.parameters()) {
    EXPECT_EQ(context().read_floats(parameter.value) == before[parameter.name], parameter.frozen)
        << parameter.name;
  }
}

TEST_F(ModelSpecTest, DecodingGivesTheScoresOfTheModelThatTrains) {
  Model trained(context(), motley(), {.precision = Precision::fp32});
  trained.parameters().initialize(context(), 1);
  const InferenceModel model(context(), trained);
  infer::Decoder decoder(context(), model, kLength);

  const std::vector<std::int32_t> tokens = ids();
  decoder.start(std::span(tokens).first(3));
  for (int length = 4; length <= kLength; ++length) {
    const std::span<const float> scores = decoder.append(tokens[length - 1]);
    const Tensor prefix =
        make_integers(context(), {1, length}, {tokens.begin(), tokens.begin() + length});
    EXPECT_LT(relative_error({scores.begin(), scores.end()},
                             context().read_floats(trained.next_logits(context(), prefix))),
              1e-3)
        << length;
  }
}

}  // namespace
}  // namespace octile
