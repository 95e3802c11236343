#include <cmath>
#include <limits>

#include "octile/runtime/device/open.h"
#include "octile/runtime/memory/runtime.h"
#include "tests/support/gpt_fixture.h"
#include "tests/support/rejects.h"

namespace octile {
namespace {

constexpr GptConfig kSmall{.vocabulary = 50, .positions = 40, .width = 64, .heads = 2, .layers = 2};
constexpr GptConfig kSmallLlama{.vocabulary = 50,
                                .positions = 40,
                                .width = 48,
                                .heads = 4,
                                .layers = 2,
                                .family = Family::llama,
                                .hidden = 77,
                                .kv_heads = 2,
                                .head_size = 16};
constexpr float kInfinity = std::numeric_limits<float>::infinity();

class GptTest : public DeviceTest {
 protected:
  static GptHarness make(const GptOptions& options = {}, int batch = 4, int length = 33) {
    return {context(), kSmall, options, batch, length};
  }

  void SetUp() override {
    DeviceTest::SetUp();
    if (!IsSkipped() && !target().has_fp8()) GTEST_SKIP() << "this path has no FP8";
  }

  static void expect_alike(const GptHarness& actual, const GptHarness& expected, double cosine,
                           double norm) {
    const GptHarness::Values gradients = actual.gradients();
    for (const auto& [name, reference] : expected.gradients()) {
      const Likeness found = likeness(gradients.at(name), reference);
      EXPECT_GE(found.cosine, cosine) << name;
      EXPECT_NEAR(found.norm_ratio, 1, norm) << name;
    }
  }

  // On a GPU, atomic additions come in any order, and Adam magnifies the difference.
  static void expect_same(const GptHarness::Values& actual, const GptHarness::Values& expected) {
    ASSERT_EQ(actual.size(), expected.size());
    for (const auto& [name, values] : expected) {
      EXPECT_LE(relative_error(actual.at(name), values), on_gpu() ? 0.3 : 0) << name;
    }
  }
};

TEST_F(GptTest, CountsItsParameters) {
  for (const bool tied : {false, true}) {
    const GptConfig config{19, 12, 16, 2, 3, tied, tied ? 5 : 0};
    EXPECT_EQ(Gpt(context(), config).parameters().element_count(), config.parameter_count());
  }
  EXPECT_EQ((GptConfig{50257, 1024, 768, 12, 12, true}).parameter_count(), 124'439'808);
  EXPECT_EQ(Gpt(context(), kSmallLlama).parameters().element_count(),
            kSmallLlama.parameter_count());
  // Llama 3's 8B model.
  EXPECT_EQ((GptConfig{128256, 8192, 4096, 32, 32, false, 0, 2, Family::llama, 14336, 8})
                .parameter_count(),
            8'030'261'248);
}

TEST_F(GptTest, LlamaInLowerPrecisionsFollowsFp32) {
  for (const auto& [options, cosine] : {std::pair{GptOptions{Precision::bf16}, 0.999},
                                        {{}, 0.97},
                                        {{.memory = Memory::lean}, 0.97},
                                        {{.recipe = {.scaling = Recipe::Scaling::block}}, 0.97}}) {
    GptHarness lower(context(), kSmallLlama, options, 4, 32);
    lower.step();
    GptHarness exact(context(), kSmallLlama, {Precision::fp32}, 4, 32);
    exact.copy_weights_from(lower);
    lower.forward_backward();
    exact.forward_backward();
    expect_alike(lower, exact, cosine, 0.08);
  }
}

TEST_F(GptTest, MaskedTargetsLeaveTheMeanOfTheOthers) {
  GptHarness gpt = make({.precision = Precision::fp32, .masked_targets = true}, 1, 4);
  GptHarness prefix = make({Precision::fp32}, 1, 2);
  context().write(prefix.batch, std::vector{7, 8, 9});
  context().write(gpt.batch, std::vector{7, 8, 9, 10, 11});
  gpt.targets = make_integers(context(), {1, 4}, {8, 9, -1, -1});
  EXPECT_NEAR(gpt.evaluate(), prefix.evaluate(), 1e-5);
}

TEST_F(GptTest, Llama3ScalingSlowsTheLongWaves) {
  // Over 100 positions these turn 15.9, 1.59, 0.159 and 0.0159 times.
  const Rotary rotary{.factor = 8, .original_positions = 100};
  const double blend = (1.59154943 - 1) / 3;
  EXPECT_LE(
      relative_error(context().read_floats(rotary.frequencies(context(), 8)),
                     std::vector{1.0, 0.1 * blend + 0.1 / 8 * (1 - blend), 0.01 / 8, 0.001 / 8}),
      1e-7);
}

TEST_F(GptTest, LowerPrecisionsFollowFp32AtAnyTokenCount) {
  for (const auto& [batch, length] : {std::pair{1, 1}, {1, 9}, {4, 33}}) {
    GptHarness exact = make({Precision::fp32}, batch, length);
    GptHarness half = make({Precision::bf16}, batch, length);
    GptHarness quarter = make({Precision::fp8}, batch, length);
    for (GptHarness* gpt : {&exact, &half, &quarter}) gpt->forward_backward();
    EXPECT_NEAR(exact.loss(), std::log(kSmall.vocabulary), 0.5);
    EXPECT_NEAR(half.loss(), exact.loss(), 0.005);
    EXPECT_NEAR(quarter.loss(), exact.loss(), 0.05);
    expect_alike(half, exact, 0.999, 0.01);
    expect_alike(quarter, half, 0.97, 0.08);
  }
}

TEST_F(GptTest, Fp8GradientsFollowBf16OnceScalesAreDelayed) {
  for (const GptOptions& options :
       {GptOptions{},
        {.recipe = {.format = Recipe::Format::e4m3, .margin = 1}},
        {.recipe = {.scaling = Recipe::Scaling::current}},
        {.recipe = {.scaling = Recipe::Scaling::block}, .fp8_head = true},
        {.recipe = {.scaling = Recipe::Scaling::block}, .memory = Memory::lean},
        {.keep_bf16 = {"*.fc1", "blocks.1.*.projection"}},
        {.keep_bf16 = {"*.fc2"}, .fp8_head = true},
        {.memory = Memory::lean},
        {.keep_bf16 = {"blocks.0"}, .memory = Memory::lean}}) {
    GptHarness quarter = make(options);
    for (int step = 1; step <= 3; ++step) {
      quarter.step();
      quarter.draw_batch(step);
    }
    ASSERT_TRUE(quarter.model.is_steady());
    GptHarness half = make({Precision::bf16});
    half.copy_weights_from(quarter);
    half.draw_batch(3);
    quarter.forward_backward();
    half.forward_backward();
    expect_alike(quarter, half, 0.97, 0.08);
  }
}

TEST_F(GptTest, NoTokensGiveNoLossAndNoGradient) {
  for (const auto& [batch, length] : {std::pair{0, 5}, {2, 0}}) {
    GptHarness gpt = make({}, batch, length);
    gpt.forward_backward();
    EXPECT_EQ(gpt.loss(), 0);
    gpt.optimizer.step(context());
    EXPECT_EQ(gpt.optimizer.status(context()).gradient_norm, 0);
  }
}

TEST_F(GptTest, MicroBatchesAddUpToTheBatch) {
  for (const auto& [options, error] :
       {std::pair{GptOptions{Precision::fp32}, 1e-5}, {{.memory = Memory::lean}, 0.03}}) {
    GptHarness whole = make(options);
    GptHarness parts = make(options);
    whole.forward_backward();
    for (const int first : {0, 2}) {
      parts.model.forward_backward(context(), parts.tokens.slice(0, first, 2),
                                   parts.targets.slice(0, first, 2), parts.loss_sum, 0.5F);
    }
    EXPECT_NEAR(parts.loss(), whole.loss(), error);
    expect_alike(parts, whole, 1 - error, 2 * error);
  }
}

TEST_F(GptTest, ASinglePassOnlyRoundsTheBlocksGradients) {
  for (const GptConfig& config : {kSmall, kSmallLlama}) {
    GptHarness any(context(), config, {}, 4, 32);
    GptHarness single(context(), config, {.single_pass = true}, 4, 32);
    any.forward_backward();
    single.forward_backward();
    EXPECT_EQ(single.model.parameters().at("blocks.0.mlp.fc1.weight").gradient.element(), bf16);
    const GptHarness::Values expected = any.gradients();
    for (const auto& [name, gradient] : single.gradients())
      EXPECT_LE(relative_error(gradient, expected.at(name)), 0x1p-8) << name;

    // A second pass is slower, but still right.
    single.forward_backward();
    any.forward_backward();
    expect_alike(single, any, 0.9999, 0.005);
  }
}

TEST_F(GptTest, NextLogitsGiveTheLastTokensLoss) {
  GptHarness gpt = make({Precision::fp32}, 2, 9);
  const std::vector<float> logits =
      context().read_floats(gpt.model.next_logits(context(), gpt.tokens));
  const std::vector<std::int32_t> ids = context().read_integers(gpt.batch);
  double expected = 0;
  for (int row = 0; row < 2; ++row) {
    const float* scores = &logits[row * kSmall.vocabulary];
    double total = 0;
    for (int id = 0; id < kSmall.vocabulary; ++id) total += std::exp(scores[id]);
    expected += std::log(total) - scores[ids[row * 10 + 9]];
  }
  // Attention is causal, so the first eight positions lose the same without the ninth.
  const float with_last = gpt.evaluate() * 18;
  gpt.tokens = gpt.tokens.slice(1, 0, 8);
  gpt.targets = gpt.targets.slice(1, 0, 8);
  EXPECT_NEAR(with_last - gpt.evaluate() * 16, expected, 1e-3);
}

TEST_F(GptTest, EvaluationLeavesTrainingAlone) {
  GptHarness plain = make();
  GptHarness evaluated = make();
  for (int step = 0; step < 3; ++step) {
    const GptHarness::Values before = evaluated.snapshot();
    evaluated.draw_batch(99);
    EXPECT_TRUE(std::isfinite(evaluated.evaluate()));
    EXPECT_TRUE(evaluated.model.next_logits(context(), evaluated.tokens));
    EXPECT_TRUE(evaluated.snapshot() == before);
    for (GptHarness* gpt : {&plain, &evaluated}) {
      gpt->draw_batch(step);
      gpt->step();
    }
  }
  expect_same(evaluated.snapshot(), plain.snapshot());
}

TEST_F(GptTest, LeanMemoryLearnsAsFast) {
  GptHarness standard = make();
  GptHarness lean = make({.memory = Memory::lean});
  const float start = standard.evaluate();
  for (int step = 0; step < 30; ++step) {
    standard.step();
    lean.step();
  }
  EXPECT_NEAR((start - lean.evaluate()) / (start - standard.evaluate()), 1, 0.03);
  EXPECT_REJECTS(make({.precision = Precision::fp32, .memory = Memory::lean}), "not fp32");
}

TEST_F(GptTest, RecomputationChangesNothing) {
  GptHarness kept = make();
  GptHarness recomputed = make({.recompute = true});
  for (int step = 0; step < 3; ++step) {
    kept.step();
    recomputed.step();
  }
  expect_same(recomputed.snapshot(), kept.snapshot());
}

TEST_F(GptTest, ARestoredModelContinuesExactly) {
  for (const GptOptions& options : {GptOptions{},
                                    {Precision::bf16},
                                    {.memory = Memory::lean},
                                    {.recipe = {.scaling = Recipe::Scaling::current}}}) {
    GptHarness original = make(options);
    GptHarness restored = make(options);
    original.step();
    original.step();
    const std::vector<NamedTensor> from = original.state(), to = restored.state();
    for (std::size_t i = 0; i < from.size(); ++i) {
      context().stream().copy(to[i].tensor.data(), from[i].tensor.data(),
                              to[i].tensor.span_bytes());
    }
    restored.model.parameters().changed();
    restored.model.scaling().restored(context());
    for (int step = 0; step < 2; ++step) {
      original.step();
      restored.step();
    }
    expect_same(restored.snapshot(), original.snapshot());
  }
}

TEST_F(GptTest, AReplayedGraphTrainsLikeEagerSteps) {
  GptHarness eager = make();
  GptHarness replayed = make();
  for (GptHarness* gpt : {&eager, &replayed, &eager, &replayed}) gpt->step();
  const auto graph = context().stream().capture([&] { replayed.step(); });
  const float first_loss = eager.loss();
  for (int step = 1; step <= 5; ++step) {
    eager.optimizer.set_learning_rate(context(), 1e-3F * step);
    replayed.optimizer.set_learning_rate(context(), 1e-3F * step);
    eager.step();
    graph->replay();
  }
  EXPECT_LT(replayed.loss(), first_loss - 0.2);
  EXPECT_NEAR(replayed.evaluate(), eager.evaluate(), on_gpu() ? 0.02 : 0);
  expect_same(replayed.snapshot(), eager.snapshot());
}

TEST_F(GptTest, ANonFiniteStepIsSkippedUnderReplay) {
  for (const GptOptions& options : {GptOptions{}, {Precision::bf16}, {.memory = Memory::lean}}) {
    GptHarness gpt = make(options);
    gpt.step();
    gpt.step();
    const auto graph = context().stream().capture([&] { gpt.step(); });
    // One in the forward pass, where a cast might hide it, and one in a gradient alone.
    const Parameter& bias = gpt.model.parameters().at("blocks.0.mlp.fc1.bias");
    int skipped = 0;
    for (const Tensor& victim : {bias.value, bias.gradient}) {
      for (const float poison : {kInfinity, std::nanf("")}) {
        const GptHarness::Values before = gpt.snapshot();
        const Tensor element = victim.slice(0, 5, 1);
        const std::vector<float> healthy = context().read_floats(element);
        context().write(element, std::vector{poison});
        graph->replay();
        context().write(element, healthy);
        EXPECT_TRUE(gpt.snapshot() == before);
        EXPECT_EQ(gpt.optimizer.status(context()).skipped_steps, ++skipped);

        graph->replay();
        EXPECT_TRUE(gpt.snapshot() != before);
        EXPECT_EQ(gpt.optimizer.status(context()).applied_steps, 2 + skipped);
      }
    }
  }
}

TEST_F(GptTest, AMixtureOfExpertsLearnsUnderReplayInEachRecipe) {
  GptConfig config = kSmall;
  config.experts = 4;
  const auto progress = [&](const GptOptions& options) {
    GptHarness gpt(context(), config, options, 4, 33);
    gpt.optimizer.set_learning_rate(context(), 1e-3F);
    const float start = gpt.evaluate();
    gpt.step();
    gpt.step();
    EXPECT_TRUE(gpt.model.is_steady());
    const auto graph = context().stream().capture([&] { gpt.step(); });
    for (int step = 0; step < 6; ++step) graph->replay();
    return start - gpt.evaluate();
  };
  const float expected = progress({Precision::bf16});
  EXPECT_GT(expected, 0.3);
  for (const GptOptions& options : {GptOptions{},
                                    {.recipe = {.scaling = Recipe::Scaling::block}},
                                    {.memory = Memory::lean, .recompute = true}}) {
    EXPECT_NEAR(progress(options) / expected, 1, 0.05);
  }
}

TEST_F(GptTest, DeterministicSettingsGiveTheSameBitsOnEveryRun) {
  // Without a GPU, its kernels run on the checking interpreter.
  Runtime runtime(open_device({.device = on_gpu() ? "cuda" : "cpu",
                               .arch = on_gpu() ? target().name() : "sm_90",
                               .quiet = true,
                               .settings = {.deterministic = true}}));
  GptConfig config = kSmall;
  config.layers = 1;
  for (const int experts : {0, 2}) {
    config.experts = experts;
    GptHarness ordinary(context(), config, {}, 4, 33);
    GptHarness first(runtime.context(), config, {}, 4, 33);
    GptHarness second(runtime.context(), config, {}, 4, 33);
    for (GptHarness* gpt : {&ordinary, &first, &second}) gpt->forward_backward();
    expect_alike(first, ordinary, 0.99, 0.02);
    for (GptHarness* gpt : {&first, &second}) {
      gpt->optimizer.step(runtime.context());
      gpt->step();
    }
    EXPECT_TRUE(first.snapshot() == second.snapshot());
  }
}

TEST_F(GptTest, ASkippedFirstStepLeavesItUncalibrated) {
  GptHarness plain = make();
  GptHarness interrupted = make();
  interrupted.forward_backward(kInfinity);
  interrupted.optimizer.step(context());
  EXPECT_FALSE(interrupted.model.is_steady());
  plain.step();
  interrupted.step();
  EXPECT_TRUE(interrupted.model.is_steady());
  expect_same(interrupted.snapshot(), plain.snapshot());
}

TEST_F(GptTest, NamedLayersStayInBf16) {
  const auto slots = [](std::vector<std::string> patterns) {
    return Gpt(context(), kSmall, {.keep_bf16 = std::move(patterns)}).scaling().size();
  };
  EXPECT_EQ(slots({}), 24);
  EXPECT_EQ(slots({"blocks.0"}), 12);
  EXPECT_EQ(slots({"*.fc2", "blocks.1.attention.qkv"}), 15);
  EXPECT_EQ(slots({"*"}), 0);
  EXPECT_REJECTS(slots({"blocks.2"}), "matches no layer");
}

TEST_F(GptTest, NamesWhatIsWrongWithItsInput) {
  const auto expect_rejected = [](const GptConfig& config, const char* cause) {
    EXPECT_REJECTS(config.validate(), cause);
  };
  expect_rejected({50, 8, 100, 3, 1}, "cannot be divided among 3 heads");
  expect_rejected({50, 8, 100, 5, 1}, "head size of 20");
  expect_rejected({50, 8, 528, 2, 1}, "head size of 264");
  expect_rejected({50, 8, 64, 2, 1, false, 4, 5}, "all 4 of the experts, not 5");
  expect_rejected({50, 8, 64, 4, 1, false, 0, 2, Family::llama, 0, 3}, "cannot share 3 heads");
  expect_rejected({50, 8, 64, 4, 1, false, 2, 2, Family::llama}, "can have experts");
  expect_rejected({50, 8, 64, 2, 1, false, 256, 2, Family::gpt2, 1 << 24}, "for one matrix");
  expect_rejected({0, 8, 64, 2, 1}, "vocabulary");
  EXPECT_REJECTS(make({}, 1, 41).forward_backward(), "longer than the model's 40 positions");
}

}  // namespace
}  // namespace octile
