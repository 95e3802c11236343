#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "octile/ops/attention/paged.h"
#include "octile/runtime/functional/paged_attention.h"
#include "tests/support/op_fixture.h"

namespace octile {
namespace {

using Integers = std::vector<std::int32_t>;

struct Form {
  ops::PagedShape shape;
  int rope_pairs = 0, short_positions = 0;
  int window = 0;
  float soft_cap = 0;
};

// Sequences whose last few tokens are new, followed by a token of padding.
class Scene {
 public:
  struct Sequence {
    int length, fresh;
  };

  Scene(const Form& form, std::vector<Sequence> sequences)
      : form_(form),
        p_(form.shape),
        sequences_(std::move(sequences)),
        all_heads_(p_.heads + 2 * p_.key_heads()),
        frequencies_(random_floats(form.rope_pairs, 1, 0.3F)),
        long_frequencies_(random_floats(form.rope_pairs, 2, 0.1F)),
        pages_(sequences_.size() * kPagesEach) {
    for (const Sequence& sequence : sequences_) {
      qkv_.push_back(representable_floats(
          p_.element, std::size_t{1} * sequence.length * all_heads_ * p_.head_size, qkv_.size()));
    }
    std::iota(pages_.begin(), pages_.end(), 0);
    std::ranges::shuffle(pages_, std::mt19937(1));
  }

  // The earlier tokens join the cache in a launch of their own.
  [[nodiscard]] std::vector<float> run(const Context& c, const ops::Plan& attention) const {
    const KvPages cache = KvPages::zeros(c, p_.cache_element(),
                                         {p_.heads, p_.key_heads(), p_.head_size}, pages_.size());
    const Tensor table = make_integers(c, {std::ssize(sequences_), kPagesEach}, pages_);
    const auto vector = [&](const Integers& v) { return make_integers(c, {std::ssize(v)}, v); };
    Tensor y;
    for (const bool is_fresh : {false, true}) {
      const Rows rows = rows_of(is_fresh);
      const std::int64_t tokens = std::ssize(rows.positions);
      const Tensor qkv = make_tensor(c, p_.element, {tokens, all_heads_, p_.head_size}, rows.qkv);
      const Tensor queries = c.empty(p_.element, {p_.key_heads(), tokens * p_.group, p_.head_size});
      const Tensor positions = vector(rows.positions), sequences = vector(rows.sequences);
      const Tensor lengths = vector(rows.lengths), tile_starts = vector(rows.tile_starts);
      const Tensor near = make_tensor(c, f32, {form_.rope_pairs}, frequencies_);
      const Tensor far = make_tensor(c, f32, {form_.rope_pairs}, long_frequencies_);
      y = make_tensor(c, p_.element, {tokens, p_.heads, p_.head_size},
                      std::vector(tokens * p_.heads * p_.head_size, NAN));
      const std::vector<Named> arguments = {{"qkv", qkv},
                                            {"queries", queries},
                                            {"y", y},
                                            {"cache", cache.entries},
                                            {"scales", cache.scales},
                                            {"page_table", table},
                                            {"positions", positions},
                                            {"sequences", sequences},
                                            {"lengths", lengths},
                                            {"frequencies", near},
                                            {"long_frequencies", far},
                                            {"tile_starts", tile_starts}};
      c.run(ops::PagedAppend{p_, form_.rope_pairs > 0, form_.rope_pairs, kRopeScale,
                             form_.short_positions},
            arguments);
      if (is_fresh) c.run(attention, arguments);
    }
    return c.read_floats(y);
  }

  [[nodiscard]] std::vector<double> expected() const {
    std::vector<double> y;
    for (int s = 0; s < sequences_.size(); ++s) {
      const auto [length, fresh] = sequences_[s];
      for (int position = length - fresh; position < length; ++position) {
        for (int head = 0; head < p_.heads; ++head)
          std::ranges::copy(attend(s, position, head), std::back_inserter(y));
      }
    }
    y.resize(y.size() + std::size_t{1} * p_.heads * p_.head_size);
    return y;
  }

 private:
  static constexpr int kPagesEach = 5;
  static constexpr float kRopeScale = 1.125F;

  struct Rows {
    std::vector<float> qkv;
    Integers positions, sequences, lengths, tile_starts;
  };

  [[nodiscard]] Rows rows_of(bool is_fresh) const {
    const int width = all_heads_ * p_.head_size;
    Rows rows;
    const auto add = [&](int s, int position, bool starts_tile) {
      if (starts_tile) rows.tile_starts.push_back(rows.positions.size());
      std::copy_n(&qkv_[s][std::max(position, 0) * width], width, std::back_inserter(rows.qkv));
      rows.positions.push_back(position);
      rows.sequences.push_back(s);
      rows.lengths.push_back(sequences_[s].length);
    };
    for (int s = 0; s < sequences_.size(); ++s) {
      const auto [length, fresh] = sequences_[s];
      const int begin = is_fresh ? length - fresh : 0, end = is_fresh ? length : length - fresh;
      for (int position = begin; position < end; ++position)
        add(s, position, (position - begin) % (ops::kQueryTileRows / p_.group) == 0);
    }
    add(0, -1, true);
    rows.tile_starts.push_back(rows.positions.size());
    return rows;
  }

  [[nodiscard]] std::vector<double> head_of(int s, int position, int head) const {
    const float* x = &qkv_[s][(position * all_heads_ + head) * p_.head_size];
    std::vector<double> result(x, x + p_.head_size);
    if (head >= p_.heads + p_.key_heads()) return result;
    const bool is_long = form_.short_positions != 0 && sequences_[s].length > form_.short_positions;
    for (int i = 0, j = form_.rope_pairs; i < form_.rope_pairs; ++i, ++j) {
      const double angle = 1.0 * position * (is_long ? long_frequencies_ : frequencies_)[i];
      result[i] = kRopeScale * (x[i] * std::cos(angle) - x[j] * std::sin(angle));
      result[j] = kRopeScale * (x[j] * std::cos(angle) + x[i] * std::sin(angle));
    }
    return result;
  }

  [[nodiscard]] std::vector<double> attend(int s, int position, int head) const {
    const std::vector<double> query = head_of(s, position, head);
    const int key_head = p_.heads + head / p_.group;
    std::vector<double> sums(p_.head_size);
    double total = 0;
    const int first = form_.window == 0 ? 0 : std::max(position + 1 - form_.window, 0);
    for (int at = first; at <= position; ++at) {
      const std::vector<double> key = head_of(s, at, key_head);
      const std::vector<double> value = head_of(s, at, key_head + p_.key_heads());
      double score =
          std::inner_product(key.begin(), key.end(), query.begin(), 0.0) / std::sqrt(p_.head_size);
      if (form_.soft_cap != 0) score = form_.soft_cap * std::tanh(score / form_.soft_cap);
      total += std::exp(score);
      for (int i = 0; i < p_.head_size; ++i) sums[i] += std::exp(score) * value[i];
    }
    for (double& sum : sums) sum /= total;
    return sums;
  }

  Form form_;
  ops::PagedShape p_;
  std::vector<Sequence> sequences_;
  int all_heads_;
  std::vector<std::vector<float>> qkv_;
  std::vector<float> frequencies_, long_frequencies_;
  Integers pages_;
};

class PagedAttentionTest : public OpTest {
 protected:
  static void check(const Form& form) {
    const Scene scene(form, {{300, 1}, {1, 1}, {75, 23}, {128, 1}, {65, 1}});
    const double tolerance = form.shape.fp8_cache ? 0.05 : 2 * rounding_error(form.shape.element);
    const std::vector<Expectation> expected = {{"y", scene.expected(), tolerance}};
    // Few tiles get splits, and many get none.
    for (const int tiles : {1, 256}) {
      expect_results(
          ops::PagedAttention{form.shape, tiles, form.window, 0, form.soft_cap}, expected,
          [&](const Context& c, const ops::Plan& plan) -> Results { return {scene.run(c, plan)}; });
    }
  }
};

TEST_F(PagedAttentionTest, GroupsWithRope) { check({{4, 128, 4}, 64}); }

TEST_F(PagedAttentionTest, AGroupThatDividesNoTileWithPartialLongRope) {
  check({{14, 40, 7}, 10, 128});
}

TEST_F(PagedAttentionTest, WideHeadsWithAWindowAndASoftCap) {
  check({.shape = {2, 256, 2}, .rope_pairs = 128, .window = 70, .soft_cap = 2});
}

TEST_F(PagedAttentionTest, Fp32WithNoRope) {
  check({.shape = {2, 8, 1, f32}, .window = 5});
  check({.shape = {2, 256, 2, f32}, .soft_cap = 2});
}

TEST_F(PagedAttentionTest, Fp8Cache) {
  if (!target().has_fp8()) GTEST_SKIP() << "this path has no FP8";
  check({{4, 128, 4, bf16, true}, 64});
  check({.shape = {4, 24, 2, f32, true}, .window = 70, .soft_cap = 2});
}

TEST_F(PagedAttentionTest, RunsOnTheSchedulesForMmaSync) {
  const Context& ada = checked_context(89);
  for (const Form& form : {Form{{4, 64, 4}, 32}, Form{{2, 256, 2, bf16, true}, 128}}) {
    const Scene scene(form, {{200, 1}, {70, 20}});
    for (const ops::Candidate& one : candidates(ops::PagedAttention{form.shape}, ada.target())) {
      EXPECT_LE(relative_error(scene.run(ada, one.build()), scene.expected()),
                form.shape.fp8_cache ? 0.05 : 0.008);
    }
  }
}

TEST_F(PagedAttentionTest, InFp32ATokenHasTheSameBitsInDecodingAndInPrefill) {
  const Form form{.shape = {4, 16, 2, f32}, .rope_pairs = 8, .window = 100};
  const auto last_token = [&](const Context& c, const ops::Plan& plan, int fresh) {
    const std::vector<float> y = Scene(form, {{200, fresh}}).run(c, plan);
    return std::vector(y.end() - 128, y.end() - 64);
  };
  for_each_plan(ops::PagedAttention{form.shape, 1, form.window},
                [&](const Context& c, const ops::Plan& plan) {
                  EXPECT_EQ(last_token(c, plan, 1), last_token(c, plan, 150));
                });
}

}  // namespace
}  // namespace octile
