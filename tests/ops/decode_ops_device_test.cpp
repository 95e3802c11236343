#include <cmath>
#include <numeric>

#include "octile/ops/attention/decode.h"
#include "octile/ops/greedy.h"
#include "octile/runtime/functional/operands.h"
#include "tests/ops/fp8_fixture.h"

namespace octile {
namespace {

constexpr float kGivenScale = 40;
constexpr ops::TokenFormat kTokenFormats[] = {{bf16}, {e4m3}, {e4m3, true}};

class DecodeOpTest : public OpTest {
 protected:
  // What `y` and its inverse scale should be.
  static std::vector<Expectation> as_stored(std::vector<double> y, ops::TokenFormat format) {
    if (!is_fp8(format.output)) return {{"y", y, rounding_error(format.output)}, {"inverse", {0}}};
    const double scale = format.own_scale ? 448 / largest_magnitude(y) : kGivenScale;
    for (double& value : y) value = round_to_fp8(e4m3, value * scale);
    return {{"y", y, 0.01}, {"inverse", {1 / scale}, 0.005}};
  }
};

TEST_F(DecodeOpTest, TokenOperand) {
  constexpr double kEpsilon = 0.125;
  for (const int width : {13, 2600}) {
    const std::vector<float> x = representable_floats(bf16, 2 * width, 1);
    const std::vector<float> gain = random_floats(width, 2), bias = random_floats(width, 3);
    double mean = 0, square = 0;
    for (int i = 0; i < width; ++i) mean += 1.0 * x[i] / width;
    for (int i = 0; i < width; ++i) square += 1.0 * x[i] * x[i] / width;
    const auto check = [&](ops::TokenOperand problem, const std::function<double(int)>& formula) {
      std::vector<double> y(width);
      for (int i = 0; i < width; ++i) y[i] = formula(i);
      const int columns = problem.activation.takes() * width;
      expect_results(
          problem, as_stored(y, problem), [&](const Context& c, const ops::Plan& plan) -> Results {
            const Destination out = make_destination(c, problem.output, 1, width, kGivenScale);
            c.run(plan,
                  with_output({{"x", make_tensor(c, bf16, {1, 2 * width}, x).slice(1, 0, columns)},
                               {"gain", make_tensor(c, f32, {width}, gain)},
                               {"bias", make_tensor(c, f32, {width}, bias)},
                               {"epsilon", kEpsilon}},
                              out));
            return {c.read_floats(out.tensor.data), c.read_floats(out.tensor.inverse_scale)};
          });
    };
    for (const ops::TokenFormat format : kTokenFormats) {
      check({format, width}, [&](int i) { return x[i]; });
      check({format, width, bf16, true}, [&](int i) {
        return (x[i] - mean) / std::sqrt(square - mean * mean + kEpsilon) * gain[i] + bias[i];
      });
      check({format, width, bf16, true, true},
            [&](int i) { return x[i] / std::sqrt(square + kEpsilon) * gain[i]; });
      check({format, width, bf16, false, false, ops::StepList::parse("gated_silu")},
            [&](int i) { return x[i] / (1 + std::exp(-x[i])) * x[width + i]; });
    }
  }
}

TEST_F(DecodeOpTest, TokenOperandsInBlocks) {
  constexpr int kTokens = 3, kBlocks = 11, kWidth = kBlocks * 128;
  const std::vector<float> x = representable_floats(bf16, kTokens * 2 * kWidth, 1);
  const std::vector<float> gain = random_floats(kWidth, 2);
  const auto check = [&](ops::TokenOperand problem,
                         const std::function<double(const float*, int)>& formula) {
    problem.blocks = {k1x128};
    std::vector<double> y, inverses(kBlocks * kTokens);
    for (int token = 0; token < kTokens; ++token) {
      for (int block = 0; block < kBlocks; ++block) {
        std::vector<double> values(128);
        for (int i = 0; i < 128; ++i) values[i] = formula(&x[token * 2 * kWidth], block * 128 + i);
        const double inverse = inverses[block * kTokens + token] = largest_magnitude(values) / 448;
        for (const double value : values) y.push_back(round_to_fp8(e4m3, value / inverse));
      }
    }
    expect_results(problem, {{"y", y, 0.01}, {"inverses", inverses, 0.005}},
                   [&](const Context& c, const ops::Plan& plan) -> Results {
                     const Tensor out = c.zeros(e4m3, {kTokens, kBlocks, 128}),
                                  scales = c.zeros(f32, {kBlocks, kTokens});
                     const Tensor rows = make_tensor(c, bf16, {kTokens, 2 * kWidth}, x);
                     c.run(plan, {{"x", rows.slice(1, 0, problem.activation.takes() * kWidth)},
                                  {"gain", make_tensor(c, f32, {kWidth}, gain)},
                                  {"epsilon", 0.0},
                                  {"y", out},
                                  {"y_inverse_scale", scales}});
                     return {c.read_floats(out), c.read_floats(scales)};
                   });
  };
  check({{e4m3}, kWidth}, [](const float* row, int i) { return row[i]; });
  check({{e4m3}, kWidth, bf16, true, true}, [&](const float* row, int i) {
    return row[i] / std::sqrt(std::inner_product(row, row + kWidth, row, 0.0) / kWidth) * gain[i];
  });
  check({{e4m3}, kWidth, bf16, false, false, ops::StepList::parse("gated_silu")},
        [](const float* row, int i) { return row[i] / (1 + std::exp(-row[i])) * row[kWidth + i]; });
}

TEST_F(DecodeOpTest, GreedyChoiceTakesTheFirstOfTheHighest) {
  // Two ids get the score, and all others have less than zero.
  for (const auto& [size, first, second, score, expected] : {std::tuple{1, 0, 0, -1.0F, 0},
                                                             {37, 5, 36, -1.0F, 5},
                                                             {40001, 16385, 40000, -1.0F, 16385},
                                                             {40001, 40000, 40000, 3.0F, 40000},
                                                             {40001, 7, 7, NAN, -1},
                                                             {37, 36, 36, -INFINITY, -1}}) {
    std::vector<float> logits(size, -2);
    logits[first] = logits[second] = score;
    for_each_plan(ops::GreedyChoice{}, [&](const Context& c, const ops::Plan& plan) {
      const Tensor cursor = make_integers(c, {2}, {9, 1}),
                   chosen = make_integers(c, {3}, {8, 8, 8});
      c.run(plan, {{"logits", make_tensor(c, f32, {1, size}, logits)},
                   {"cursor", cursor},
                   {"chosen", chosen}});
      EXPECT_EQ(c.read_integers(cursor), std::vector({expected, 2}));
      EXPECT_EQ(c.read_integers(chosen), std::vector({8, expected, 8}));
    });
  }
}

struct DecodeReference {
  // An attention sink is a first token that takes most of head 0's weight, and has small values.
  DecodeReference(const ops::AttentionDecode& p, int position, bool has_sink)
      : size(p.head_size),
        key_heads(p.heads / p.group),
        row(2 * key_heads * size),
        qkv(representable_floats(p.element, p.heads * size + row, 1)),
        before(representable_floats(p.element, (position + 2) * row, 2)),
        frequencies(random_floats(size / 2, 3)) {
    std::vector<double> turned(qkv.begin(), qkv.end());
    for (int head = 0; p.rotary && head < p.heads + key_heads; ++head) {
      for (int i = 0; i < size / 2; ++i) {
        const int a = head * size + i, b = a + size / 2;
        const double angle = 1.0 * position * frequencies[i];
        turned[a] = qkv[a] * std::cos(angle) - qkv[b] * std::sin(angle);
        turned[b] = qkv[b] * std::cos(angle) + qkv[a] * std::sin(angle);
      }
    }
    for (int i = 0; has_sink && i < size; ++i) {
      before[i] = turned[i] < 0 ? -2 : 2;
      before[key_heads * size + i] /= 128;
    }
    after.assign(before.begin(), before.end());
    std::copy(turned.end() - row, turned.end(), after.begin() + position * row);
    // What lies from the position on must not be read.
    std::fill_n(before.begin() + position * row, row, NAN);
    for (int head = 0; head < p.heads; ++head)
      attend(&turned[head * size], head / p.group, position);
  }

  void attend(const double* query, int key_head, int position) {
    std::vector<double> sums(size);
    double total = 0;
    for (int token = 0; token <= position; ++token) {
      const double* key = &after[token * row + key_head * size];
      double score = 0;
      for (int i = 0; i < size; ++i) score += query[i] * key[i] / std::sqrt(size);
      total += std::exp(score);
      for (int i = 0; i < size; ++i) sums[i] += std::exp(score) * key[key_heads * size + i];
    }
    for (const double sum : sums) y.push_back(sum / total);
  }

  int size, key_heads, row;
  std::vector<float> qkv, before, frequencies;
  std::vector<double> after, y;
};

TEST_F(DecodeOpTest, AttentionReadsTheCacheAndExtendsIt) {
  for (const ops::AttentionDecode& p : {ops::AttentionDecode{{f32}, 1, 128, 1, f32, true},
                                        {{bf16}, 2, 64, 1, bf16, false},
                                        {{bf16}, 6, 128, 3, bf16, true},
                                        {{e4m3}, 2, 24, 2, f32, true},
                                        {{e4m3, true}, 1, 128, 1, f32, true},
                                        {{e4m3, true}, 4, 128, 2, f32, true}}) {
    for (const auto& [position, sink] :
         {std::pair{0, false}, {1, false}, {64, false}, {300, false}, {64, true}}) {
      const DecodeReference r(p, position, sink);
      std::vector<Expectation> expected = as_stored(r.y, p);
      expected[0].tolerance = std::max(2 * expected[0].tolerance, 1e-4);
      // Its own scale may follow from a bound, so only the product with it is known.
      if (p.own_scale)
        expected = {{"y", r.y, expected[0].tolerance}, {"whether it uses the range", {1}}};
      expected.push_back({"cache", r.after, rounding_error(p.element)});
      expect_results(p, expected, [&](const Context& c, const ops::Plan& plan) -> Results {
        const Tensor cache = make_tensor(c, p.element, {position + 2, r.row}, r.before);
        Destination out = make_destination(c, p.output, 1, p.heads * r.size, kGivenScale);
        const Tensor y = out.tensor.data;
        out.tensor.data = y.strided({p.heads, r.size}, {r.size, 1});
        c.run(plan,
              with_output(
                  {{"qkv", make_tensor(c, p.element, {p.heads + 2 * r.key_heads, r.size}, r.qkv)},
                   {"frequencies", make_tensor(c, f32, {r.size / 2}, r.frequencies)},
                   {"position", make_integers(c, {1}, {position})},
                   {"cache", cache}},
                  out));
        std::vector<float> values = c.read_floats(y),
                           inverse = c.read_floats(out.tensor.inverse_scale);
        if (!p.own_scale) return {values, inverse, c.read_floats(cache)};
        const float uses_range = std::ranges::max(values) >= (sink ? 1 : 448 / 16) ? 1 : 0;
        // Takes out the error of an exact cast at that scale.
        for (std::size_t i = 0; i < values.size(); ++i)
          values[i] = r.y[i] + (values[i] - round_to_fp8(e4m3, r.y[i] / inverse[0])) * inverse[0];
        return {values, {uses_range}, c.read_floats(cache)};
      });
    }
  }
}

}  // namespace
}  // namespace octile
