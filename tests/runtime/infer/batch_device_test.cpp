#include "octile/runtime/infer/batch.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "octile/autotune/fingerprint.h"
#include "octile/runtime/infer/decoder.h"
#include "octile/runtime/infer/engine.h"
#include "octile/runtime/infer/generate.h"
#include "octile/runtime/models/transformer.h"
#include "tests/support/op_fixture.h"
#include "tests/support/rejects.h"

namespace octile::infer {
namespace {

using Tokens = std::vector<std::int32_t>;
constexpr int kVocabulary = 50, kPositions = 200;

// Its blocks differ in their heads, RoPE, window and MLP.
ModelSpec mixed_spec() {
  const LongRope scaling{{1, 1, 1, 1}, {2, 3, 4, 5}, 70, 1.1};
  const BlockSpec first{.attention = {.heads = {4, 2, 16},
                                      .qk_norm = QkNorm::per_head,
                                      .rope = long_rope(100, 8, scaling)},
                        .mlp = {32, ops::Activation::silu().gated(), false, {3, 2, true}}};
  const BlockSpec second{.attention = {.heads = {3, 1, 16}, .options = {.window = 9}}, .mlp = {48}};
  return {.vocabulary = kVocabulary,
          .positions = kPositions,
          .width = 32,
          .position_embedding = true,
          .blocks = {first, second}};
}

std::vector<Request> mixed_requests(bool draws) {
  std::mt19937 random(1);
  std::vector<Request> requests;
  for (const auto& [length, most] :
       {std::pair{60, 15}, {1, 9}, {120, 12}, {58, 10}, {63, 4}, {7, 1}, {195, 30}, {20, 6}}) {
    Request& request = requests.emplace_back(Request{Tokens(length), most});
    std::ranges::generate(request.prompt, [&] { return random() % kVocabulary; });
    if (draws) request.sampling = {1.5, length % 2 * 20, length, length % 3 == 0 ? 0.9 : 1};
  }
  return requests;
}

std::vector<Tokens> tokens_of(const std::vector<Completion>& completions) {
  std::vector<Tokens> tokens;
  std::ranges::transform(completions, std::back_inserter(tokens), &Completion::tokens);
  return tokens;
}

class BatchTest : public DeviceTest {
 protected:
  static std::unique_ptr<InferenceModel> make_model(Precision precision = Precision::fp32,
                                                    const ModelSpec& spec = mixed_spec()) {
    auto model = std::make_unique<InferenceModel>(context(), spec, InferenceOptions{precision});
    for (std::uint64_t seed = 0; const auto& [name, extents] : model->parameters()) {
      const float deviation = name.ends_with("norm.weight") ? 1 : 0.2F;
      model->set(context(), name, random_tensor(context(), f32, extents, ++seed, deviation));
    }
    return model;
  }
};

TEST_F(BatchTest, GreedyOutputIsThatOfOneSequenceAtATime) {
  const auto model = make_model();
  const std::vector<Request> requests = mixed_requests(false);
  const std::vector<Completion> completions = generate_batch(context(), *model, requests);
  for (std::size_t i = 0; i < requests.size(); ++i) {
    const Tokens& prompt = requests[i].prompt;
    const std::int64_t most = std::min(requests[i].max_tokens, kPositions + 1 - std::ssize(prompt));
    EXPECT_EQ(completions[i].tokens, generate(context(), *model, prompt, {.tokens = most})) << i;
    EXPECT_FALSE(completions[i].stopped);
  }
}

TEST_F(BatchTest, OneSequenceWithALongCacheScoresAsAWholePassDoes) {
  ModelSpec spec = mixed_spec();
  spec.positions = 2048;
  spec.blocks[0].mlp.experts = {};  // rounding could send a token to another one
  const auto model = make_model(Precision::bf16, spec);
  Decoder decoder(context(), *model, 1100), whole(context(), *model, 1100);
  Tokens tokens = mixed_requests(false)[2].prompt;
  decoder.start(tokens);
  for (int i = 0; i < 12; ++i) {  // into the third page
    tokens.push_back(i);
    const std::span<const float> scores = decoder.append(i), expected = whole.start(tokens);
    EXPECT_LT(autotune::relative_distance({scores.begin(), scores.end()},
                                          {expected.begin(), expected.end()}),
              0.03)
        << i;
  }
}

TEST_F(BatchTest, InFp32DrawsDoNotDependOnTheBatch) {
  const auto model = make_model();
  std::vector<Request> requests = mixed_requests(true);
  std::vector<Tokens> alone;
  alone.reserve(requests.size());
  for (const Request& request : requests)
    alone.push_back(generate_batch(context(), *model, {request})[0].tokens);
  for (const BatchOptions& options : {BatchOptions{}, {.sequences = 3}, {.step_tokens = 7}})
    EXPECT_EQ(tokens_of(generate_batch(context(), *model, requests, options)), alone);
  std::ranges::reverse(requests), std::ranges::reverse(alone);
  EXPECT_EQ(tokens_of(generate_batch(context(), *model, requests)), alone);
  for (Request& request : requests) ++request.sampling.seed;
  EXPECT_NE(tokens_of(generate_batch(context(), *model, requests)), alone);
}

// Equal draws could hide a difference in the last place.
TEST_F(BatchTest, InFp32ScoresHaveTheSameBitsInAnyBatch) {
  if (on_gpu()) GTEST_SKIP() << "on a GPU, every FP32 step has the same number of rows";
  const auto model = make_model();
  const auto first_scores = [&](int rows) {
    Tokens ids(rows + 1);
    std::iota(ids.begin(), ids.end(), 0);
    const Tensor counting = make_integers(context(), {rows + 1}, ids);
    const Tensor zeros = context().zeros(i32, {rows}), table = context().empty(i32, {rows, 1});
    context().write(table, Tokens(ids.begin(), ids.end() - 1));
    std::vector<KvPages> cache;
    for (const BlockSpec& block : model->spec().blocks)
      cache.push_back(KvPages::zeros(context(), f32, block.attention.heads, rows));
    const Tensor each = counting.slice(0, 0, rows);
    const Transformer& transformer = model->transformer();
    const Tensor x =
        transformer.features(context(), each, {zeros, each, zeros, counting, table}, cache);
    return context().read_floats(transformer.head().logits(context(), x).slice(0, 0, 2));
  };
  for (const int rows : {4, 16, 48, 272}) EXPECT_EQ(first_scores(rows), first_scores(2)) << rows;
}

TEST_F(BatchTest, AFullCacheMakesSequencesWait) {
  const auto model = make_model();
  std::vector<Request> requests = mixed_requests(true);
  requests[0].max_tokens = requests[1].max_tokens = requests[3].max_tokens = 140;
  std::swap(requests[2], requests[3]);
  Engine engine(context(), *model, requests, {.cache_tokens = 256});
  std::vector<Completion> crowded(requests.size());
  while (!engine.is_done()) {
    for (auto& [index, completion] : engine.step()) crowded[index] = std::move(completion);
  }
  EXPECT_GT(engine.preemptions(), 0);
  EXPECT_EQ(tokens_of(crowded), tokens_of(generate_batch(context(), *model, requests)));
}

TEST_F(BatchTest, AnEndTokenIsTheLast) {
  const auto model = make_model();
  Request request{{3, 1, 4}, 12, {.temperature = 2}};
  Tokens tokens = generate_batch(context(), *model, {request}, {.symbols = 20})[0].tokens;
  EXPECT_LT(std::ranges::max(tokens), 20);
  request.end_tokens = {tokens[5]};
  tokens.erase(std::ranges::find(tokens, tokens[5]) + 1, tokens.end());
  const Completion ended = generate_batch(context(), *model, {request}, {.symbols = 20})[0];
  EXPECT_EQ(ended.tokens, tokens);
  EXPECT_TRUE(ended.stopped);
}

TEST_F(BatchTest, BadRequestsAreRejectedBeforeAnyWork) {
  const auto model = make_model();
  const auto run = [&](const Request& second, const BatchOptions& options = {}) {
    generate_batch(context(), *model, {{{1}, 1}, second}, options, [](auto&&...) { FAIL(); });
  };
  EXPECT_REJECTS(run({}), "request 1: the prompt is empty");
  EXPECT_REJECTS(run({{kVocabulary}}), "token id 50 is out of range");
  EXPECT_REJECTS(run({Tokens(kPositions + 1)}), "the model's context holds 200");
  EXPECT_REJECTS(run({{1}, 0}), "max_tokens must be at least 1");
  EXPECT_REJECTS(run({{1}, 1, {.top_p = 0}}), "top-p must be above 0");
  EXPECT_REJECTS(run({{1}, 65}, {.cache_tokens = 64}), "the KV cache holds only 64");
  EXPECT_REJECTS(run({{1}}, {.sequences = -1}), "the limit on sequences");
  EXPECT_TRUE(generate_batch(context(), *model, {}).empty());
}

TEST_F(BatchTest, ScoresThatAreNotFiniteAreAnError) {
  const auto model = make_model();
  model->set(context(), "final_norm.weight",
             make_tensor(context(), f32, {32}, std::vector(32, NAN)));
  EXPECT_THAT([&] { generate_batch(context(), *model, {{{1}}}); },
              testing::ThrowsMessage<NonFiniteScores>(testing::StartsWith("request 0: ")));
}

// Checks, with no model, that no page serves two sequences and that each gets to its end.
TEST(Scheduler, SharesNoPageAndLosesNoSequence) {
  std::mt19937 random(2);
  std::vector<Sequence> sequences;
  for (std::size_t i = 0; i < 300; ++i) {
    const Tokens prompt(1 + random() % 200);
    sequences.push_back({i, prompt, static_cast<std::int64_t>(prompt.size() + random() % 300)});
  }
  Scheduler scheduler(sequences, {.sequences = 6, .step_tokens = 50, .pages = 12});
  std::vector<std::pair<std::size_t, std::int64_t>> places(12 * std::size_t{64});
  std::size_t finished = 0;
  while (!scheduler.is_done()) {
    std::int64_t tokens = 0;
    for (const Chunk& chunk : scheduler.plan()) {
      Sequence& sequence = *chunk.sequence;
      tokens += chunk.count;
      for (std::int64_t at = 0; at < sequence.cached + chunk.count; ++at) {
        auto& place = places.at(sequence.pages.at(at / 64) * std::size_t{64} + at % 64);
        if (at >= sequence.cached) place = {sequence.index, at};
        ASSERT_TRUE(place == std::pair(sequence.index, at));
      }
      if (chunk.is_last()) sequence.tokens.push_back(0);
      sequence.cached += chunk.count;
      if (sequence.cached == sequence.longest) scheduler.finish(sequence), ++finished;
    }
    ASSERT_LE(tokens, 50);
  }
  EXPECT_EQ(finished, sequences.size());
  EXPECT_GT(scheduler.preemptions(), 0);
}

}  // namespace
}  // namespace octile::infer
