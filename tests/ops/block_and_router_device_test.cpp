#include <gmock/gmock.h>

#include <limits>
#include <numeric>

#include "octile/ops/block_cast.h"
#include "octile/ops/groups.h"
#include "octile/ops/router.h"
#include "octile/runtime/functional/routing.h"
#include "tests/ops/fp8_fixture.h"

namespace octile {
namespace {

using ::testing::ElementsAre;

using BlockCastTest = OpTest;
using GroupSumsTest = OpTest;
using RouterTest = OpTest;

int blocks(int size) { return (size + 127) / 128; }

// Appends one orientation of a matrix to `values` and `inverse_scales`.
void quantize_blocks(const ops::BlockCast& p, const std::vector<float>& x, int columns,
                     std::vector<double>& values, std::vector<double>& inverse_scales) {
  const int rows = static_cast<int>(x.size()) / columns;
  const auto block_of = [&](int i) {
    const int row = i / columns, across = i % columns / 128;
    return p.square ? row / 128 * blocks(columns) + across : across * rows + row;
  };
  std::vector<float> scales(blocks(columns) * (p.square ? blocks(rows) : rows));
  for (int i = 0; i < x.size(); ++i)
    scales[block_of(i)] = std::max(scales[block_of(i)], std::abs(x[i]));
  for (float& scale : scales) {
    scale = scale == 0 ? 1 : 448 / scale;
    if (p.power_of_two) scale = std::ldexp(1.0F, std::ilogb(scale));
    inverse_scales.push_back(1 / scale);
  }
  for (int i = 0; i < x.size(); ++i)
    values.push_back(round_to_fp8(e4m3, x[i] * scales[block_of(i)]));
}

TEST_F(BlockCastTest, ScalesEachBlockByItself) {
  for (const auto& [square, power_of_two] :
       {std::pair{false, true}, {false, false}, {true, true}}) {
    for (const auto& [matrices, rows, columns] :
         {std::array{1, 1, 8}, {1, 300, 257}, {2, 144, 128}}) {
      const ops::BlockCast problem{columns, bf16, e4m3, square, power_of_two, true, true, true};
      std::vector<float> x = representable_floats(bf16, matrices * rows * columns, 1);
      // Rows of very different sizes, and every seventh all zero.
      for (int i = 0; i < x.size(); ++i)
        x[i] = i / columns % 7 == 3 ? 0 : std::ldexp(x[i], i / columns % 11 - 5);

      std::vector<Expectation> expected = {{"y"},
                                           {"scales"},
                                           {"transposed"},
                                           {"its scales"},
                                           {"column sums", std::vector<double>(columns), 1e-5}};
      for (auto first = x.begin(); first != x.end(); first += rows * columns) {
        const std::vector matrix(first, first + rows * columns);
        quantize_blocks(problem, matrix, columns, expected[0].values, expected[1].values);
        quantize_blocks(problem, transposed(matrix, columns), rows, expected[2].values,
                        expected[3].values);
      }
      for (int i = 0; i < x.size(); ++i) expected[4].values[i % columns] += x[i];

      expect_results(problem, expected, [&](const Context& c, const ops::Plan& plan) -> Results {
        const auto scales_for = [&](int outer, int inner) {
          return c.empty(
              f32, {matrices, blocks(square ? outer : inner), square ? blocks(inner) : outer});
        };
        const Tensor in = make_tensor(c, bf16, {matrices, rows, columns}, x);
        const Tensor y = c.empty(e4m3, {matrices, rows, columns}),
                     scales = scales_for(rows, columns);
        const Tensor flipped = c.empty(e4m3, {matrices, columns, rows});
        const Tensor flipped_scales = scales_for(columns, rows);
        const Tensor flag = c.zeros(i32, {1}), sums = c.zeros(f32, {columns});
        c.run(plan, {{"x", in},
                     {"y", y},
                     {"y_inverse_scale", scales},
                     {"y_transposed", flipped},
                     {"y_transposed_inverse_scale", flipped_scales},
                     {"y_non_finite", flag},
                     {"column_sums", sums}});
        EXPECT_THAT(c.read_integers(flag), ElementsAre(0));
        return {c.read_floats(y), c.read_floats(scales), c.read_floats(flipped),
                c.read_floats(flipped_scales), c.read_floats(sums)};
      });
    }
  }
}

TEST_F(BlockCastTest, FlagsNonFiniteInputAndKeepsScalesFinite) {
  if (!target().has_fp8()) GTEST_SKIP() << "this path has no FP8";
  const Context& c = context();
  const Tensor x = make_tensor(c, f32, {1, 2, 1}, {std::numeric_limits<float>::infinity(), 1e-37F});
  const Tensor y = c.empty(e4m3, {1, 2, 1}), scales = c.empty(f32, {1, 1, 2}),
               flag = c.zeros(i32, {1});
  c.run(ops::BlockCast{.columns = 1, .input = f32, .transposed_copy = false},
        {{"x", x}, {"y", y}, {"y_inverse_scale", scales}, {"y_non_finite", flag}});
  EXPECT_THAT(c.read_integers(flag), ElementsAre(1));
  EXPECT_THAT(c.read_floats(scales), ElementsAre(1, 0x1p-126F));
}

TEST_F(GroupSumsTest, AddsEachGroupsRows) {
  constexpr int kRows = 512, kColumns = 70;
  const std::vector<float> x = representable_floats(bf16, kRows * kColumns, 1);
  std::vector<double> sums(4 * kColumns, 1);
  for (int i = 0; i < x.size(); ++i)
    sums[(i / kColumns < 384 ? 1 : 3) * kColumns + i % kColumns] += x[i];
  expect_results(ops::GroupSums{kColumns, bf16}, {{"sums", sums, 1e-6}},
                 [&](const Context& c, const ops::Plan& plan) -> Results {
                   const Tensor in = make_tensor(c, bf16, {kRows, kColumns}, x);
                   const Tensor ends = make_integers(c, {4}, {0, 384, 384, 512});
                   const Tensor out =
                       make_tensor(c, f32, {4, kColumns}, std::vector(sums.size(), 1.0F));
                   c.run(plan, {{"x", in}, {"group_ends", ends}, {"column_sums", out}});
                   return {c.read_floats(out)};
                 });
}

TEST_F(RouterTest, ForwardAndBackward) {
  constexpr double kBalanceWeight = 4;
  for (const auto& [tokens, experts, top_k] :
       {std::array{1, 2, 1}, {9, 3, 3}, {300, 8, 2}, {70, 100, 8}}) {
    const std::vector<float> logits = random_floats(tokens * experts, 1, 2);
    const std::vector<float> d_chosen = random_floats(tokens * top_k, 2);
    std::vector<double> p(logits.size()), ids, chosen, shares(experts);
    for (int t = 0; t < tokens; ++t) {
      double* row = &p[t * experts];
      for (int e = 0; e < experts; ++e) row[e] = std::exp(1.0 * logits[t * experts + e]);
      const double total = std::accumulate(row, row + experts, 0.0);
      for (int e = 0; e < experts; ++e) row[e] /= total;
      std::vector<int> order(experts);
      std::iota(order.begin(), order.end(), 0);
      std::ranges::sort(order, [&](int a, int b) { return row[a] > row[b]; });
      for (int j = 0; j < top_k; ++j) {
        ids.push_back(order[j]);
        chosen.push_back(row[order[j]]);
        shares[order[j]] += 1.0 / (tokens * top_k);
      }
    }
    double balance = 0;
    std::vector<double> d_p(p.size()), d_logits(p.size());
    for (int i = 0; i < p.size(); ++i) {
      balance += experts * shares[i % experts] * p[i] / tokens;
      d_p[i] = kBalanceWeight * experts * shares[i % experts] / tokens;
    }
    for (int i = 0; i < ids.size(); ++i)
      d_p[i / top_k * experts + static_cast<int>(ids[i])] += d_chosen[i];
    for (int i = 0; i < p.size(); ++i) {
      for (int j = i - i % experts; j < i - i % experts + experts; ++j) {
        d_logits[i] += d_p[j] * p[j] * ((i == j ? 1 : 0) - p[i]);
      }
    }

    expect_results(ops::RouterForward{{experts, top_k}},
                   {{"ids", ids},
                    {"probabilities", chosen, 1e-5},
                    {"shares", shares, 1e-6},
                    {"balance", {balance}, 1e-5},
                    {"d_logits", d_logits, 1e-4}},
                   [&](const Context& c, const ops::Plan&) -> Results {
                     const Routing r =
                         route(c, make_tensor(c, f32, {tokens, experts}, logits), top_k);
                     const Tensor gradient = route_backward(
                         c, r, make_tensor(c, f32, {tokens, top_k}, d_chosen), kBalanceWeight, f32);
                     const std::vector<std::int32_t> found = c.read_integers(r.ids);
                     return {{found.begin(), found.end()},
                             c.read_floats(r.probabilities),
                             c.read_floats(r.shares),
                             c.read_floats(r.balance),
                             c.read_floats(gradient)};
                   });
  }
}

TEST_F(RouterTest, TokensWithNoWeightAreAsIfAbsent) {
  constexpr int kTokens = 300, kReal = 170, kExperts = 6;
  const Context& c = context();
  const Tensor logits =
      make_tensor(c, f32, {kTokens, kExperts}, random_floats(kTokens * kExperts, 1, 2));
  std::vector<float> weights(kTokens);
  std::fill_n(weights.begin(), kReal, 1.0F / kReal);
  const auto gradient_of = [&](const Routing& r) {
    return c.read_floats(route_backward(c, r, c.zeros(f32, {r.logits.extent(0), 2}), 4, f32));
  };

  const Routing padded = route(c, logits, 2, false, make_tensor(c, f32, {kTokens}, weights));
  const Routing real = route(c, logits.slice(0, 0, kReal), 2);
  EXPECT_LE(relative_error(c.read_floats(padded.shares), c.read_floats(real.shares)), 1e-5);
  EXPECT_NEAR(c.read_floats(padded.balance)[0], c.read_floats(real.balance)[0], 1e-5);
  std::vector<float> expected = gradient_of(real);
  expected.resize(kTokens * kExperts);
  EXPECT_LE(relative_error(gradient_of(padded), expected), 1e-4);
}

TEST_F(RouterTest, TiesAndNansStillGiveDistinctExperts) {
  const float nan = std::numeric_limits<float>::quiet_NaN();
  const Tensor logits = make_tensor(context(), f32, {3, 3}, {1, 5, 5, nan, 0, 0, -900, -900, 900});
  EXPECT_THAT(context().read_integers(route(context(), logits, 2).ids),
              ElementsAre(1, 2, 0, 1, 2, 0));
}

}  // namespace
}  // namespace octile
