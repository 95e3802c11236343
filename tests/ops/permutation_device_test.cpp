// Seeded property tests of the permutation functions against plain loops. Values are small integers
// and probabilities sixteenths, so results are exact.
#include "octile/runtime/functional/permutation.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "tests/support/op_fixture.h"
#include "tests/support/rejects.h"

namespace octile {
namespace {

using Integers = std::vector<std::int32_t>;
using Floats = std::vector<float>;
using testing::ElementsAre;

// What a permutation should be.
struct Reference {
  int tokens, choices;
  Integers sources, counts, group_ends;

  void add_group(const Integers& members, int alignment) {
    sources.insert(sources.end(), members.begin(), members.end());
    while (sources.size() % alignment != 0) sources.push_back(-1);
    counts.push_back(members.size());
    group_ends.push_back(sources.size());
  }

  void for_each_pair(const std::function<void(int row, int token, int pair)>& visit) const {
    for (int row = 0; row < sources.size(); ++row) {
      if (sources[row] >= 0) visit(row, sources[row] / choices, sources[row]);
    }
  }
};

Reference routed(const Integers& ids, int choices, int experts, int alignment) {
  Reference reference{static_cast<int>(ids.size()) / choices, choices};
  for (int expert = 0; expert < experts; ++expert) {
    Integers members;
    for (int pair = 0; pair < ids.size(); ++pair) {
      if (ids[pair] == expert) members.push_back(pair);
    }
    reference.add_group(members, alignment);
  }
  return reference;
}

Floats scaled(Floats values, float factor) {
  for (float& value : values) value *= factor;
  return values;
}

class Permutations : public OpTest {
 protected:
  int below(int limit) { return static_cast<int>(random_() % limit); }

  Floats draw(std::size_t count, int low, int high) {
    Floats values(count);
    for (float& value : values) value = low + below(high - low + 1);
    return values;
  }

  // The device under test; and without a GPU, Hopper's kernels on the checking interpreter.
  static std::vector<const Context*> contexts() {
    if (on_gpu()) return {&context()};
    return {&context(), &checked_context(90)};
  }

  // Some experts get nothing, and some tokens go nowhere.
  Integers draw_ids(int tokens, int choices, int experts) {
    const int first = below(2) * below(experts);
    const int count = below(2) == 0 ? experts - first : 1 + below(experts - first);
    const int tenths_dropped = std::array{0, 0, 3, 9, 10}[below(5)];
    Integers ids(tokens * choices);
    for (int& id : ids) id = below(10) < tenths_dropped ? -1 : first + below(count);
    return ids;
  }

  void expect_follows(const Context& c, const Permutation& p, Reference reference, DType type,
                      int width) {
    ASSERT_GE(p.size(), reference.sources.size());
    reference.sources.resize(p.size(), -1);
    ASSERT_EQ(c.read_integers(p.sources), reference.sources);
    EXPECT_EQ(c.read_integers(p.counts), reference.counts);
    EXPECT_EQ(c.read_integers(p.group_ends), reference.group_ends);

    const int tokens = reference.tokens, size = p.size(), pairs = tokens * reference.choices;
    const Floats x = draw(tokens * width, -3, 3), z = draw(size * width, -3, 3);
    const Floats weights = scaled(draw(pairs, 0, 16), 1.0F / 16), by_row = draw(size, -9, 9);
    Floats moved(z.size()), weighed(z.size()), summed(x.size()), merged = x;
    Floats dots(pairs), moved_weights(size), restored(pairs);
    reference.for_each_pair([&](int row, int token, int pair) {
      moved_weights[row] = weights[pair];
      restored[pair] = by_row[row];
      for (int i = 0; i < width; ++i) {
        const int from = token * width + i, to = row * width + i;
        moved[to] = x[from];
        weighed[to] = x[from] * weights[pair];
        summed[from] += z[to];
        merged[from] += z[to] * weights[pair];
        dots[pair] += x[from] * z[to];
      }
    });

    const Tensor tx = make_tensor(c, type, {tokens, width}, x);
    const Tensor tz = make_tensor(c, type, {size, width}, z);
    const Tensor tw = make_tensor(c, f32, {tokens, reference.choices}, weights);
    EXPECT_EQ(c.read_floats(permute(c, p, tx)), moved);
    EXPECT_EQ(c.read_floats(permute(c, p, tx, tw)), weighed);
    EXPECT_EQ(c.read_floats(unpermute(c, p, tz)), summed);
    EXPECT_EQ(c.read_floats(unpermute(c, p, tz, tw, tx)),
              c.read_floats(make_tensor(c, type, {tokens, width}, merged)));
    EXPECT_EQ(c.read_floats(probability_gradient(c, p, tx, tz)), dots);
    EXPECT_EQ(c.read_floats(permute_probabilities(c, p, tw)), moved_weights);
    EXPECT_EQ(c.read_floats(unpermute_probabilities(c, p, make_tensor(c, f32, {size}, by_row))),
              restored);
  }

 private:
  std::mt19937 random_{1};
};

// Each of these compiles its own kernels, so there are few, and many draws of the data for each.
struct Sizes {
  int experts, choices, alignment, width;
  DType type;
  int most_tokens;
};
constexpr int kDraws = 8;

TEST_F(Permutations, ByIndexEqualPlainLoops) {
  for (const Sizes& s : {Sizes{1, 1, 1, 1, f32, 70},
                         {8, 2, 128, 40, bf16, 300},
                         {5, 11, 4, 2100, bf16, 6},
                         {300, 8, 1, 3, f32, 150}}) {
    for (int i = 0; i < kDraws; ++i) {
      const int tokens = i < 2 ? i : below(s.most_tokens);
      SCOPED_TRACE(testing::Message() << s.experts << " experts, draw " << i);
      const Integers ids = draw_ids(tokens, s.choices, s.experts);
      for (const Context* c : contexts()) {
        const Permutation p = route_by_index(*c, make_integers(*c, {tokens, s.choices}, ids),
                                             s.experts, {s.alignment});
        expect_follows(*c, p, routed(ids, s.choices, s.experts, s.alignment), s.type, s.width);
      }
    }
  }
}

TEST_F(Permutations, ByMaskEqualPlainLoops) {
  for (const Sizes& s : {Sizes{1, 1, 1, 1, f32, 70}, {11, 11, 16, 33, bf16, 200}}) {
    for (int i = 0; i < kDraws; ++i) {
      const int tokens = i < 2 ? i : below(s.most_tokens);
      SCOPED_TRACE(testing::Message() << s.experts << " experts, draw " << i);
      Integers ids = draw_ids(tokens, s.experts, s.experts);
      std::vector<std::byte> mask;
      for (int pair = 0; pair < ids.size(); ++pair) {
        if (ids[pair] >= 0) ids[pair] = pair % s.experts;
        mask.push_back(std::byte{ids[pair] >= 0});
      }
      const Reference reference = routed(ids, s.experts, s.experts, s.alignment);
      for (const Context* c : contexts()) {
        const Tensor map = c->empty(boolean, {tokens, s.experts});
        c->upload(map, mask);
        const Permutation p = route_by_mask(*c, map, {s.alignment, std::ssize(reference.sources)});
        expect_follows(*c, p, reference, s.type, s.width);
      }
    }
  }
}

TEST_F(Permutations, OfChunksEqualPlainLoops) {
  for (const auto& [chunks, alignment, reordered] :
       {std::tuple{1, 1, true}, {7, 1, true}, {7, 16, false}, {70, 4, true}}) {
    for (int i = 0; i < kDraws; ++i) {
      SCOPED_TRACE(testing::Message() << chunks << " chunks, draw " << i);
      Integers sizes(chunks), starts(chunks), order(chunks);
      for (int& size : sizes) size = i == 0 ? 0 : below(2) * below(20);
      std::exclusive_scan(sizes.begin(), sizes.end(), starts.begin(), 0);
      std::iota(order.begin(), order.end(), 0);
      if (reordered) std::ranges::shuffle(order, std::mt19937(i));
      const int used = starts.back() + sizes.back();

      Reference reference{used + i % 3, 1};
      for (const int chunk : order) {
        Integers members(sizes[chunk]);
        std::iota(members.begin(), members.end(), starts[chunk]);
        reference.add_group(members, alignment);
      }
      for (int row = used; alignment == 1 && row < reference.tokens; ++row)
        reference.sources.push_back(row);
      for (const Context* c : contexts()) {
        const Permutation p =
            sort_chunks(*c, reference.tokens, make_integers(*c, {chunks}, sizes),
                        reordered ? make_integers(*c, {chunks}, order) : Tensor(), {alignment});
        expect_follows(*c, p, reference, f32, 1);
      }
    }
  }
}

TEST_F(Permutations, KeepTransformerEnginesRowOrder) {
  const Context& c = context();
  const Tensor mask = make_integers(c, {4, 3}, {0, 1, 0, 1, 0, 1, 0, 0, 0, 1, 1, 0});
  const Permutation p = route_by_mask(c, mask, {.size = 5});
  EXPECT_THAT(c.read_floats(permute(c, p, make_tensor(c, f32, {4, 1}, {0, 1, 2, 3}))),
              ElementsAre(1, 3, 0, 3, 1));
  EXPECT_THAT(c.read_integers(p.counts), ElementsAre(2, 2, 1));

  const Permutation chunks =
      sort_chunks(c, 6, make_integers(c, {3}, {2, 1, 3}), make_integers(c, {3}, {2, 0, 1}));
  EXPECT_THAT(c.read_integers(chunks.sources), ElementsAre(3, 4, 5, 0, 1, 2));
}

class Fp8Permutations : public Permutations {
 protected:
  static constexpr int kTokens = 37, kChoices = 2, kExperts = 4, kWidth = 200, kAlignment = 16;

  void SetUp() override {
    Permutations::SetUp();
    if (IsSkipped()) return;
    if (!target().has_fp8()) GTEST_SKIP() << "no FP8 on this path";
    for (int pair = 0; pair < ids_.size(); ++pair)
      ids_[pair] = pair < kChoices ? -1 : below(kExperts);
    p_ = route_by_index(context(), make_integers(context(), {kTokens, kChoices}, ids_), kExperts,
                        {kAlignment});
    routed(ids_, kChoices, kExperts, kAlignment).for_each_pair([&](int row, int token, int) {
      pairs_.emplace_back(row, token);
    });
  }

  static Destination fp8_rows(std::int64_t rows) {
    const Context& c = context();
    return {{.data = c.empty(e4m3, {rows, kWidth}),
             .transposed = c.empty(e4m3, {kWidth, rows}),
             .inverse_scale = c.zeros(f32, {1})},
            {.scale = make_tensor(c, f32, {1}, {4}),
             .amax = c.zeros(f32, {1}),
             .non_finite = c.zeros(i32, {1})}};
  }

  Integers ids_ = Integers(kTokens * kChoices);
  Floats x_ = draw(kTokens * kWidth, -7, 7);
  Permutation p_;
  std::vector<std::pair<int, int>> pairs_;
};

TEST_F(Fp8Permutations, QuantiseAsTheyMove) {
  const Context& c = context();
  x_[0] = INFINITY;  // in the token that goes nowhere
  const Tensor halves = make_tensor(c, f32, {kTokens, kChoices}, Floats(ids_.size(), 0.5F));
  for (const float weight : {1.0F, 0.5F}) {
    const Destination y = fp8_rows(p_.size());
    permute(c, p_, make_tensor(c, bf16, {kTokens, kWidth}, x_), y, weight == 1 ? Tensor() : halves);
    Floats plain(p_.size() * kWidth), transposed(plain.size());
    for (const auto& [row, token] : pairs_) {
      for (int i = 0; i < kWidth; ++i) {
        plain[row * kWidth + i] = transposed[i * p_.size() + row] =
            4 * weight * x_[token * kWidth + i];
      }
    }
    EXPECT_EQ(c.read_floats(y.tensor.data), plain);
    EXPECT_EQ(c.read_floats(y.tensor.transposed), transposed);
    EXPECT_THAT(c.read_floats(y.tensor.inverse_scale), ElementsAre(0.25F));
    EXPECT_THAT(c.read_floats(y.cast.amax), ElementsAre(7 * weight));
    EXPECT_THAT(c.read_integers(y.cast.non_finite), ElementsAre(0));
  }
}

TEST_F(Fp8Permutations, TransposeEveryColumnOfAWideMatrix) {
  constexpr int kWide = 656;  // several bands, the last of them short of columns
  const Context& c = context();
  const Floats x = draw(kTokens * kWide, -7, 7);
  Destination y = fp8_rows(0);
  y.tensor.data = {};
  y.tensor.transposed = c.empty(e4m3, {kWide, p_.size()});
  permute(c, p_, make_tensor(c, bf16, {kTokens, kWide}, x), y);
  Floats expected(kWide * p_.size());
  for (const auto& [row, token] : pairs_) {
    for (int i = 0; i < kWide; ++i) expected[i * p_.size() + row] = 4 * x[token * kWide + i];
  }
  EXPECT_EQ(c.read_floats(y.tensor.transposed), expected);
}

TEST_F(Fp8Permutations, OfNoTokensStillGiveAScale) {
  const Context& c = context();
  const Destination y = fp8_rows(0);
  permute(c, route_by_index(c, c.empty(i32, {0, kChoices}), kExperts, {kAlignment}),
          c.empty(bf16, {0, kWidth}), y);
  EXPECT_THAT(c.read_floats(y.tensor.inverse_scale), ElementsAre(0.25F));
}

TEST_F(Fp8Permutations, CarryTheirScalesThereAndBack) {
  const Context& c = context();
  const Floats scales = draw(2 * kTokens, 1, 9);
  for (const bool by_block : {false, true}) {
    const QuantizedTensor x{.data = make_tensor(c, e4m3, {kTokens, kWidth}, x_),
                            .inverse_scale = by_block ? make_tensor(c, f32, {2, kTokens}, scales)
                                                      : make_tensor(c, f32, {1}, {3})};
    Floats moved(p_.size() * kWidth), moved_scales(2 * p_.size()), sums(x_.size());
    for (const auto& [row, token] : pairs_) {
      for (int i = 0; i < kWidth; ++i) {
        const float scale = by_block ? scales[i / 128 * kTokens + token] : 3;
        moved[row * kWidth + i] = x_[token * kWidth + i];
        moved_scales[i / 128 * p_.size() + row] = scale;
        sums[token * kWidth + i] += x_[token * kWidth + i] * scale;
      }
    }
    const QuantizedTensor y = permute(c, p_, x);
    EXPECT_EQ(c.read_floats(y.data), moved);
    EXPECT_EQ(c.read_floats(y.inverse_scale), by_block ? moved_scales : Floats{3});
    EXPECT_EQ(c.read_floats(unpermute(c, p_, y, f32)), sums);
  }
}

TEST_F(Permutations, RejectBadMaps) {
  const Context& c = context();
  const auto route = [&](const Integers& ids, std::int64_t size) {
    return route_by_index(c, make_integers(c, {2, 2}, ids), 3, {.size = size});
  };
  EXPECT_REJECTS(route({0, 1, 2, 3}, 4),
                 "token 1 is routed to [2, 3], but an expert's id is from 0 to 2");
  EXPECT_REJECTS(route({-2, 1, 2, 0}, 4), "token 0 is routed to [-2, 1]");
  EXPECT_REJECTS(route({0, 1, 2, 0}, 3), "needs 4 rows, but its size is 3");
  EXPECT_REJECTS(route_by_index(c, c.zeros(f32, {2, 2}), 3), "a routing map holds i32");
  EXPECT_REJECTS(permute(c, route({0, 1, 2, 0}, 4), c.zeros(f32, {3, 1})),
                 "x is [3, 1] where [2, 1] is needed");

  const auto sort = [&](const Integers& sizes, const Integers& order) {
    return sort_chunks(c, 6, make_integers(c, {3}, sizes), make_integers(c, {3}, order));
  };
  EXPECT_REJECTS(sort({2, 1, 4}, {0, 1, 2}), "entry 2 of the chunks' sizes or order");
  EXPECT_REJECTS(sort({2, -1, 3}, {0, 1, 2}), "entry 1 of the chunks' sizes or order");
  EXPECT_REJECTS(sort({2, 1, 3}, {3, 1, 2}), "entry 0 of the chunks' sizes or order");
  EXPECT_REJECTS(sort({2, 1, 3}, {1, 1, 2}), "names each chunk once");
}

TEST_F(Permutations, UncheckedDropWhatDoesNotFitAndWriteNothingElse) {
  const Context& c = context();
  const Tensor ids = make_integers(c, {3, 2}, {2, 0, 1 << 30, 1, 2, -7});
  const Permutation p = route_by_index(c, ids, 3, {.size = 3, .check = false});
  EXPECT_THAT(c.read_integers(p.rows), ElementsAre(2, 0, 1, -1, -1, -1));
  EXPECT_THAT(c.read_integers(p.group_ends), ElementsAre(1, 2, 3));

  const Tensor memory = make_tensor(c, f32, {5, 1}, {9, 9, 9, 9, 9});
  permute(c, p, make_tensor(c, f32, {3, 1}, {1, 2, 3}), into(memory.slice(0, 1, 3)));
  EXPECT_THAT(c.read_floats(memory), ElementsAre(9, 1, 2, 1, 9));
}

}  // namespace
}  // namespace octile
