#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <set>

#include "octile/ops/sample.h"
#include "tests/support/op_fixture.h"

namespace octile {
namespace {

using ops::SampleSettings;

class SampleTest : public OpTest {
 protected:
  // A token for each of the settings, all from the same scores.
  static std::vector<std::int32_t> sample(const std::vector<float>& logits,
                                          const std::vector<SampleSettings>& settings) {
    const std::int64_t rows = std::ssize(settings), columns = std::ssize(logits);
    const Tensor words = context().empty(i32, {rows, SampleSettings::kWords});
    context().upload(words, std::as_bytes(std::span(settings)));
    const Tensor scores = make_tensor(context(), f32, {columns}, logits);
    const Tensor tokens = context().empty(i32, {rows});
    context().run(ops::Sample{static_cast<int>(columns)},
                  {{"logits", scores.strided({rows, columns}, {0, 1})},
                   {"settings", words},
                   {"tokens", tokens}});
    return context().read_integers(tokens);
  }

  // By sorting, which the kernel does not.
  static std::map<int, double> distribution(const std::vector<float>& logits, SampleSettings how) {
    std::vector<int> ids(logits.size());
    std::iota(ids.begin(), ids.end(), 0);
    std::ranges::sort(ids, std::greater(), [&](int id) { return logits[id]; });
    if (how.top_k > 0 && how.top_k < ids.size()) ids.resize(how.top_k);
    const auto weight = [&](int id) { return std::exp(1.0 * logits[id] / how.temperature); };
    double total = 0, kept = 0;
    for (const int id : ids) total += weight(id);
    std::map<int, double> shares;
    for (const int id : ids) {
      if (kept < how.top_p * total) kept += shares[id] = weight(id);
    }
    for (auto& [id, share] : shares) share /= kept;
    return shares;
  }
};

TEST_F(SampleTest, GreedyTakesTheFirstOfTheHighestAndNoticesWhatIsNotFinite) {
  for (const auto& [size, first, second, score, expected] : {std::tuple{1, 0, 0, -1.0F, 0},
                                                             {37, 5, 36, -1.0F, 5},
                                                             {20001, 8193, 20000, -1.0F, 8193},
                                                             {20001, 7, 7, NAN, -1},
                                                             {37, 36, 36, INFINITY, -1},
                                                             {37, 36, 36, -INFINITY, -1}}) {
    std::vector<float> logits(size, -2);
    logits[first] = logits[second] = score;
    EXPECT_EQ(sample(logits, {{}})[0], expected);
    EXPECT_EQ(sample(logits, {{.temperature = 1}})[0] == -1, expected == -1);
  }
}

TEST_F(SampleTest, DrawsFollowTheDistribution) {
  constexpr int kDraws = 800;
  // A few likely tokens, in both of the kernel's chunks.
  std::vector<float> logits = random_floats(9000, 1);
  for (int i = 0; i < 9; ++i) logits[i * 1111] = 9 + 0.3F * static_cast<float>(i * 4 % 9);
  for (const SampleSettings how : {SampleSettings{1},
                                   {0.5F, 1, 4},
                                   {1, 0.7F},
                                   {1.5F, 0.6F, 7},
                                   {2, 1e-6F},
                                   {1e-38F},
                                   {1, 1, 1}}) {
    std::vector<SampleSettings> settings(kDraws, how);
    for (int i = 0; i < kDraws; ++i)
      settings[i].draw = i % 40, settings[i].seed = std::int64_t{i / 40} << 28;
    std::map<int, int> counts;
    for (const std::int32_t token : sample(logits, settings)) ++counts[token];
    const bool is_cold = how.temperature < 1e-9F;
    const std::map<int, double> shares =
        is_cold ? std::map<int, double>{{2222, 1}} : distribution(logits, how);
    for (const auto& [id, count] : counts) EXPECT_TRUE(shares.contains(id)) << id;
    for (const auto& [id, share] : shares)
      EXPECT_NEAR(counts[id], share * kDraws, 4 * std::sqrt(share * (1 - share) * kDraws) + 2)
          << id;
  }
}

TEST_F(SampleTest, TopKKeepsTies) {
  std::vector<SampleSettings> settings(200, {.temperature = 100, .top_k = 2});
  for (int i = 0; i < settings.size(); ++i) settings[i].seed = i;
  const std::vector<std::int32_t> tokens =
      sample({1, 0, 2, 1, std::nextafter(1.0F, 0.0F)}, settings);
  EXPECT_EQ(std::set(tokens.begin(), tokens.end()), std::set({0, 2, 3}));
}

}  // namespace
}  // namespace octile
