#include "octile/autotune/search.h"

#include <gmock/gmock.h>

#include <cmath>

namespace octile::autotune {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

// Candidates that each give one number in a fixed time. A negative one fails to run.
struct Heat {
  struct Runner {
    float result;
    double milliseconds;
    bool is_unproven = false;
  };

  std::string winner(const std::vector<Timing>& known = {}) {
    candidates.clear(), timed.clear();
    for (std::size_t i = 0; i < runners.size(); ++i)
      candidates.push_back({{std::to_string(i), "digest"}, false, runners[i].is_unproven});
    recall(candidates, known);
    search(candidates, {[&](std::size_t i, std::string& failure) -> std::optional<Fingerprint> {
                          if (runners[i].result < 0) return failure = "no room", std::nullopt;
                          return Fingerprint{{bf16, {runners[i].result}}};
                        },
                        [&](const std::vector<std::size_t>& chosen) {
                          timed = chosen;
                          std::vector<double> times;
                          times.reserve(chosen.size());
                          for (const std::size_t i : chosen)
                            times.push_back(runners[i].milliseconds);
                          return times;
                        }});
    const std::vector<Timing> timings = settled_timings(candidates);
    return fastest(timings) == nullptr ? "none" : fastest(timings)->candidate;
  }

  std::vector<Runner> runners;
  std::vector<CandidateState> candidates;
  std::vector<std::size_t> timed;
};

TEST(Search, AWrongCandidateIsNeitherTimedNorChosenEvenIfItComesFirst) {
  Heat heat{{{2, 0.1}, {1, 3}, {1.001F, 2}, {-1, 0.1}, {NAN, 0.1}}};
  EXPECT_EQ(heat.winner(), "2");
  EXPECT_THAT(heat.timed, ElementsAre(1, 2));
  EXPECT_THAT(heat.candidates[0].timing.failure, HasSubstr("off by 1.0e+00"));
  EXPECT_EQ(heat.candidates[3].timing.failure, "no room");
}

TEST(Search, UnprovenCandidatesWinOnlyByAgreeingWithAProvenOne) {
  EXPECT_EQ((Heat{{{1, 3}, {5, 1, true}, {5, 1, true}}}.winner()), "0");
  EXPECT_EQ((Heat{{{1, 3}, {1, 1, true}}}.winner()), "1");
  EXPECT_EQ((Heat{{{-1, 3}, {5, 1, true}, {5, 1, true}}}.winner()), "none");
}

TEST(Search, NobodyWinsIfNoResultIsFinite) {
  EXPECT_EQ((Heat{{{NAN, 1}, {NAN, 2}}}.winner()), "none");
}

TEST(Search, NewCandidatesTimeOnlyThemselvesAndCannotOutvoteTheWinner) {
  Heat heat{{{1, 3}, {1, 2}}};
  heat.winner();
  const std::vector<Timing> known = settled_timings(heat.candidates);
  heat.runners.insert(heat.runners.end(), {{5, 0.1}, {5, 0.1}, {1, 1}});
  EXPECT_EQ(heat.winner(known), "4");
  EXPECT_THAT(heat.timed, ElementsAre(4));
}

TEST(Search, ACandidateWhoseKernelsChangedIsTimedAgain) {
  Heat heat{{{1, 3}, {1, 2}}};
  EXPECT_EQ(heat.winner({{"0", "older digest", 0.1}, {"1", "digest", 2}}), "1");
  EXPECT_THAT(heat.timed, ElementsAre(0));
}

}  // namespace
}  // namespace octile::autotune
