#include "octile/runtime/infer/sampler.h"

#include <cmath>

#include "octile/runtime/infer/vocabulary.h"
#include "tests/support/rejects.h"

namespace octile::infer {
namespace {

using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::Pointwise;

// Of draws from a model whose probabilities are 0.1, 0.4, 0.2 and 0.3.
std::vector<double> frequencies(const SamplingOptions& options) {
  constexpr int kDraws = 20000;
  const std::vector<float> logits = {std::log(1.F), std::log(4.F), std::log(2.F), std::log(3.F)};
  Sampler sampler(options);
  std::vector<double> shares(logits.size());
  for (int i = 0; i < kDraws; ++i) shares.at(sampler.choose(logits)) += 1.0 / kDraws;
  return shares;
}

auto near(const std::vector<double>& expected) { return Pointwise(DoubleNear(0.015), expected); }

TEST(Sampler, DrawsFromTheTemperedAndTruncatedSoftmax) {
  EXPECT_THAT(frequencies({}), near({0, 1, 0, 0}));
  EXPECT_THAT(frequencies({.temperature = 1}), near({0.1, 0.4, 0.2, 0.3}));
  EXPECT_THAT(frequencies({.temperature = 0.5}), near({1 / 30., 16 / 30., 4 / 30., 9 / 30.}));
  EXPECT_THAT(frequencies({.temperature = 1, .top_k = 2}), near({0, 4 / 7., 0, 3 / 7.}));
  EXPECT_THAT(frequencies({.temperature = 1, .top_k = 9}), near({0.1, 0.4, 0.2, 0.3}));
}

TEST(Sampler, TopPKeepsTheFewestThatReachIt) {
  EXPECT_THAT(frequencies({.temperature = 1, .top_p = 0.01}), near({0, 1, 0, 0}));
  EXPECT_THAT(frequencies({.temperature = 1, .top_p = 0.69}), near({0, 4 / 7., 0, 3 / 7.}));
  EXPECT_THAT(frequencies({.temperature = 1, .top_p = 0.71}), near({0, 4 / 9., 2 / 9., 3 / 9.}));
  // The share is of what the temperature and top-k leave.
  EXPECT_THAT(frequencies({.temperature = 0.5, .top_p = 0.5}), near({0, 1, 0, 0}));
  EXPECT_THAT(frequencies({.temperature = 1, .top_k = 2, .top_p = 0.5}), near({0, 1, 0, 0}));
  EXPECT_REJECTS(Sampler({.top_p = 0}), "above 0");
}

TEST(Sampler, TheSeedDecidesTheDraws) {
  EXPECT_EQ(frequencies({1, 0, 3}), frequencies({1, 0, 3}));
  EXPECT_NE(frequencies({1, 0, 3}), frequencies({1, 0, 4}));
}

TEST(Sampler, RefusesScoresThatAreNotFinite) {
  for (const float score : {NAN, INFINITY, -INFINITY}) {
    EXPECT_THROW(Sampler({}).choose(std::vector<float>{1, score}), NonFiniteScores);
    EXPECT_THROW(Sampler({}).choose(std::vector<float>{score, 1}), NonFiniteScores);
  }
}

TEST(Vocabulary, SpellsBytesOrIds) {
  EXPECT_THAT(Vocabulary(300, true).encode("\xC3\xA9 1"), ElementsAre(0xC3, 0xA9, ' ', '1'));
  EXPECT_EQ(Vocabulary(300, true).symbols(), 256);
  const Vocabulary ids(96, false);
  EXPECT_EQ(ids.decode(ids.encode("[3, 95,0  7]")), "3 95 0 7");
  EXPECT_REJECTS(std::ignore = ids.encode("3 96"), "from 0 to 95, not '96'");
}

}  // namespace
}  // namespace octile::infer
