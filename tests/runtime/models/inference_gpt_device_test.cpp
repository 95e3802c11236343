#include "octile/runtime/models/inference_gpt.h"

#include "octile/runtime/infer/decoder.h"
#include "octile/runtime/infer/generate.h"
#include "tests/support/gpt_fixture.h"
#include "tests/support/rejects.h"

namespace octile {
namespace {

constexpr GptConfig kFrozenGpt2{
    .vocabulary = 50, .positions = 12, .width = 64, .heads = 2, .layers = 2, .tied_head = true};
constexpr GptConfig kFrozenMixture{
    .vocabulary = 50, .positions = 12, .width = 32, .heads = 2, .layers = 1, .experts = 3};
constexpr GptConfig kFrozenLlama{.vocabulary = 50,
                                 .positions = 12,
                                 .width = 64,
                                 .heads = 4,
                                 .layers = 2,
                                 .family = Family::llama,
                                 .hidden = 96,
                                 .kv_heads = 2,
                                 .head_size = 24,
                                 .norm_epsilon = 0.01F};

// A model in FP32, far enough from its initial values for every part to matter.
struct Original : GptHarness {
  Original(const Context& context, const GptConfig& config)
      : GptHarness(context, config, {Precision::fp32}, 1, config.positions) {
    std::uint64_t seed = 0;
    for (const Parameter& parameter : model.parameters()) {
      std::vector<float> values = random_floats(parameter.value.size(), ++seed, 0.12F);
      for (float& value : values) value += parameter.mean;
      context.write(parameter.value, values);
    }
  }

  [[nodiscard]] std::unique_ptr<InferenceGpt> freeze(const InferenceOptions& options) {
    auto frozen = std::make_unique<InferenceGpt>(context, model.config(), options);
    for (const auto& [name, extents] : frozen->parameters())
      frozen->set(context, name, model.parameters().at(name).value);
    return frozen;
  }

  [[nodiscard]] std::vector<float> logits_after(int length) {
    return context.read_floats(model.next_logits(context, tokens.slice(1, 0, length)));
  }
};

class InferenceGptTest : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (!IsSkipped() && !target().has_fp8()) GTEST_SKIP() << "this path has no FP8";
  }

  // Decodes the original's tokens after a prompt of three, against its whole forward passes.
  static void expect_decoding(Original& original, const InferenceGpt& frozen, double tolerance) {
    const std::vector<std::int32_t> ids = context().read_integers(original.tokens);
    infer::Decoder decoder(context(), frozen, std::ssize(ids));
    std::vector<float> actual, expected;
    for (int length = 3; length <= ids.size(); ++length) {
      const auto scores =
          length == 3 ? decoder.start(std::span(ids).first(3)) : decoder.append(ids[length - 1]);
      actual.insert(actual.end(), scores.begin(), scores.end());
      std::ranges::copy(original.logits_after(length), std::back_inserter(expected));
    }
    EXPECT_LE(relative_error(actual, expected), tolerance);
    EXPECT_REJECTS(decoder.append(0), "the cache is full");
  }

  static float loss_of(const Original& original, const InferenceGpt& frozen) {
    const Tensor loss = context().zeros(f32, {1});
    frozen.evaluate(context(), original.tokens, original.targets, loss);
    return context().read_floats(loss)[0];
  }

  static std::map<std::string, Tensor> state_of(const InferenceGpt& frozen) {
    std::map<std::string, Tensor> state;
    for (const auto& [name, tensor] : frozen.state()) state[name] = tensor;
    return state;
  }
};

TEST_F(InferenceGptTest, DecodingFollowsWholeForwardPasses) {
  for (const GptConfig& config : {kFrozenGpt2, kFrozenLlama, kFrozenMixture}) {
    Original original(context(), config);
    for (const auto& [options, tolerance] :
         {std::pair{InferenceOptions{Precision::fp32}, on_gpu() ? 2e-3 : 1e-5},
          {{Precision::bf16}, 0.03},
          {{}, 0.2},
          {{.keep_bf16 = {"*.fc1"}, .fp8_head = true}, 0.2}}) {
      SCOPED_TRACE(testing::Message()
                   << config.width << name_of(config.family) << name_of(options.precision));
      const auto frozen = original.freeze(options);
      EXPECT_EQ(frozen->parameters().size(), original.model.parameters().state().size());
      EXPECT_NEAR(loss_of(original, *frozen), original.evaluate(), tolerance);
      expect_decoding(original, *frozen, tolerance);
      if (options.precision != Precision::fp8) continue;
      frozen->calibrate(context(), original.tokens);
      EXPECT_NEAR(loss_of(original, *frozen), original.evaluate(), tolerance);
      expect_decoding(original, *frozen, tolerance);
    }
  }
}

TEST_F(InferenceGptTest, SparseLinearsKeepTheLargerHalf) {
  for (const GptConfig& config : {kFrozenGpt2, kFrozenLlama}) {
    Original original(context(), config);
    const auto half = original.freeze({.precision = Precision::bf16, .sparse = {"blocks"}});
    const auto quarter = original.freeze({.sparse = {"blocks"}});
    for (const Parameter& parameter : original.model.parameters()) {
      if (!parameter.is_matrix() || !parameter.name.starts_with("blocks")) continue;
      std::vector<float> values = context().read_floats(parameter.value);
      for (float* four = values.data(); four != values.data() + values.size(); four += 4) {
        std::array order = {four, four + 1, four + 2, four + 3};
        std::ranges::sort(order, {}, [](const float* value) { return std::abs(*value); });
        *order[0] = *order[1] = 0;
      }
      context().write(parameter.value, values);
    }
    expect_decoding(original, *half, 0.03);
    expect_decoding(original, *quarter, 0.2);
  }
  EXPECT_REJECTS(InferenceGpt(context(), kFrozenMixture, {.sparse = {"blocks"}}),
                 "stack of experts");
  EXPECT_REJECTS(InferenceGpt(context(), kFrozenGpt2, {.sparse = {"block"}}), "matches no layer");
}

TEST_F(InferenceGptTest, Fp8AttentionFollowsBf16AtAnyLength) {
  GptConfig config = kFrozenLlama;
  config.head_size = 32;
  config.positions = 32;
  Original original(context(), config);
  const auto plain = original.freeze({Precision::bf16});
  const auto cast = original.freeze({.precision = Precision::bf16, .fp8_attention = true});
  const std::vector<std::int32_t> ids = context().read_integers(original.tokens);
  for (const auto& [batch, length] : {std::pair{2, 16}, {3, 9}, {1, 1}}) {
    const Tensor tokens =
        make_integers(context(), {batch, length}, {ids.begin(), ids.begin() + batch * length});
    const double error =
        relative_error(context().read_floats(cast->next_logits(context(), tokens)),
                       context().read_floats(plain->next_logits(context(), tokens)));
    EXPECT_GT(error, 0);
    EXPECT_LT(error, 0.1);
  }
  EXPECT_REJECTS(InferenceGpt(context(), kFrozenLlama, {.fp8_attention = true}),
                 "16 divides, not 24");
}

TEST_F(InferenceGptTest, HoldsEachWeightOnce) {
  const auto bytes = [](const GptConfig& config, Precision precision) {
    const InferenceGpt frozen(context(), config, {precision});
    std::size_t all = 0;
    for (const NamedTensor& part : frozen.state()) all += part.tensor.span_bytes();
    return std::pair{frozen.linear_bytes("blocks"), all - frozen.linear_bytes("blocks")};
  };
  constexpr std::size_t kWeights = 2 * 12 * 64 * 64;
  constexpr std::size_t kRest = 2 * (50 + 12) * 64 + 4 * (2 * 13 + 2) * 64;
  EXPECT_EQ(bytes(kFrozenGpt2, Precision::bf16), std::pair(2 * kWeights, kRest));
  EXPECT_EQ(bytes(kFrozenGpt2, Precision::fp8), std::pair(kWeights + 8 * sizeof(float), kRest));
}

TEST_F(InferenceGptTest, CalibrationCoversEveryBatchAndCanBeRestored) {
  Original original(context(), kFrozenLlama);
  const std::string name = "blocks.1.mlp.fc2.input_scale";
  const auto scale_after = [&](InferenceGpt& frozen, int batch) {
    original.draw_batch(batch);
    frozen.calibrate(context(), original.tokens);
    return context().read_floats(state_of(frozen).at(name))[0];
  };
  const auto both = original.freeze({});
  EXPECT_FALSE(state_of(*both).contains(name));
  const float first = scale_after(*both, 1), second = scale_after(*original.freeze({}), 2);
  EXPECT_NE(first, second);
  EXPECT_EQ(scale_after(*both, 2), std::min(first, second));
  EXPECT_EQ(scale_after(*both, 1), std::min(first, second));

  const InferenceGpt restored(context(), kFrozenLlama, both->options());
  for (const auto& [part, to] : restored.state()) {
    context().stream().copy(to.data(), state_of(*both).at(part).data(), to.span_bytes());
  }
  EXPECT_EQ(loss_of(original, restored), loss_of(original, *both));
  context().write(state_of(restored).at(name), std::vector{1e6F});  // saturates
  EXPECT_NE(loss_of(original, restored), loss_of(original, *both));
}

TEST_F(InferenceGptTest, ACopyTakesTheDelayedScales) {
  GptHarness gpt(context(), kFrozenGpt2, {}, 1, 12);
  EXPECT_FALSE(InferenceGpt(context(), gpt.model).options().calibrated);
  gpt.step();
  const ScalingState& scaling = gpt.model.scaling();
  ASSERT_EQ(scaling.name(3), "blocks.0.attention.projection.input");
  EXPECT_EQ(context().read_floats(state_of(InferenceGpt(context(), gpt.model))
                                      .at("blocks.0.attention.projection.input_scale"))[0],
            context().read_floats(scaling.scales())[3]);
}

TEST_F(InferenceGptTest, GenerationSlidesPastTheLastPosition) {
  Original original(context(), kFrozenLlama);
  std::vector<std::int32_t> sequence = {3, 1, 4, 1, 5, 9, 2, 6}, streamed;
  const std::vector<std::int32_t> generated = infer::generate(
      context(), original.model, sequence,
      {.tokens = 8, .on_token = [&](std::int32_t token) { streamed.push_back(token); }});
  ASSERT_EQ(generated.size(), 8);
  EXPECT_EQ(streamed, generated);
  for (const std::int32_t token : generated) {
    const int length = std::min<int>(sequence.size(), kFrozenLlama.positions);
    original.tokens =
        make_integers(context(), {1, length}, {sequence.end() - length, sequence.end()});
    const std::vector<float> logits = original.logits_after(length);
    EXPECT_EQ(token, std::ranges::max_element(logits) - logits.begin());
    sequence.push_back(token);
  }
}

TEST_F(InferenceGptTest, TheDeviceChoosesTheTokensThatTheHostWould) {
  // Only a GPU's targets run several steps ahead of the host.
  const Context& where = on_gpu() ? context() : checked_context(90);
  GptConfig config = kFrozenLlama;
  config.positions = 16;
  const auto frozen = Original(where, config).freeze({Precision::bf16});
  infer::GenerateOptions greedy{.tokens = 16, .symbols = 45}, drawn = greedy;
  drawn.sampling = {.temperature = 1, .top_k = 1};
  const std::vector<std::int32_t> tokens = infer::generate(where, *frozen, {3, 1, 4}, drawn);
  EXPECT_EQ(infer::generate(where, *frozen, {3, 1, 4}, greedy), tokens);
  greedy.end_tokens = {tokens[4]};
  EXPECT_EQ(infer::generate(where, *frozen, {3, 1, 4}, greedy),
            std::vector(tokens.begin(), std::ranges::find(tokens, tokens[4]) + 1));

  where.write(state_of(*frozen).at("final_norm.weight"), std::vector<float>(config.width, NAN));
  EXPECT_THROW(infer::Decoder(where, *frozen, 4).append_greedily(1, 4), infer::NonFiniteScores);
}

TEST_F(InferenceGptTest, NamesWhatIsWrongWithItsInput) {
  InferenceGpt frozen(context(), kFrozenLlama);
  EXPECT_REJECTS(frozen.set(context(), "head.bias", context().zeros(f32, {50})),
                 "no parameter 'head.bias'");
  EXPECT_REJECTS(frozen.set(context(), "head.weight", context().zeros(f32, {64, 50})),
                 "is [50, 64], not [64, 50]");
  EXPECT_REJECTS(infer::generate(context(), frozen, {1, 50}, {}), "token id 50 is out of range");
  EXPECT_REJECTS(std::ignore = frozen.make_cache(context(), 13),
                 "longer than the model's 12 positions");
}

}  // namespace
}  // namespace octile
