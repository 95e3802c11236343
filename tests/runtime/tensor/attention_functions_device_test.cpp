// The functions on tensors, which must agree with each other on what their options mean.
#include <algorithm>
#include <cmath>

#include "octile/compiler/ir/functions.h"
#include "octile/runtime/functional/attention.h"
#include "tests/support/op_fixture.h"
#include "tests/support/rejects.h"

namespace octile {
namespace {

using namespace ops::attention;

class AttentionFunctions : public OpTest {
 protected:
  static Tensor random(std::int64_t rows, std::int64_t columns, int seed, DType element = f32) {
    return random_tensor(context(), element, {rows, columns}, seed);
  }

  static Rope rope_of(int pairs, float scale) {
    std::vector<float> frequencies(pairs);
    for (int i = 0; i < pairs; ++i) frequencies[i] = std::ldexp(1.0F, -i % 9);
    return {make_tensor(context(), f32, {pairs}, frequencies), scale};
  }

  // Decodes a whole sequence token by token, and compares that with attending to it at once.
  static void check_decoding(AttentionHeads heads, DType element, const Rope& rope,
                             const AttentionOptions& options) {
    constexpr int kLength = 70;
    const Context& c = context();
    const Tensor qkv = random(kLength, heads.qkv_columns(), 1, element);
    const Tensor decoded = c.empty(element, {kLength, heads.query_columns()});
    const Tensor cache = c.zeros(element, {kLength, 2 * heads.keys * heads.size});
    for (int i = 0; i < kLength; ++i) {
      decode_attention(c, qkv.slice(0, i, 1), heads, rope, make_integers(c, {1}, {i}), cache,
                       into(decoded.slice(0, i, 1)), options);
    }
    apply_rope(c, qkv, {1, kLength}, heads, rope);
    const Tensor whole = causal_attention(c, qkv, {1, kLength}, heads, {}, options).output;
    EXPECT_LE(relative_error(c.read_floats(decoded), c.read_floats(whole)),
              2 * rounding_error(element));
  }
};

TEST_F(AttentionFunctions, RopeMayBePartialScaledAndPacked) {
  constexpr int kRows = 75, kSize = 32;
  constexpr float kScale = 1.25;
  const std::vector<std::int32_t> starts = {0, 0, 3, 40, 40, 41, kRows};
  const Tensor cu_seqlens = make_integers(context(), {std::ssize(starts)}, starts);
  for (const auto& [pairs, element] : {std::pair{1, f32}, {6, bf16}, {13, f32}, {16, bf16}}) {
    for (const bool inverse : {false, true}) {
      const Tensor qkv = random(kRows, 3 * kSize, 1, element);
      const Rope rope = rope_of(pairs, kScale);
      const std::vector<float> x = context().read_floats(qkv);
      const std::vector<float> frequencies = context().read_floats(rope.frequencies);
      std::vector<double> expected(x.begin(), x.end());
      for (int row = 0; row < kRows; ++row) {
        const int position = row - std::ranges::upper_bound(starts, row)[-1];
        for (int i = 0; i < 2 * pairs; ++i) {
          const int a = (row * 3 + i / pairs) * kSize + i % pairs, b = a + pairs;
          const double angle = (inverse ? -1.0 : 1.0) * position * frequencies[i % pairs];
          expected[a] = kScale * (x[a] * std::cos(angle) - x[b] * std::sin(angle));
          expected[b] = kScale * (x[b] * std::cos(angle) + x[a] * std::sin(angle));
        }
      }
      apply_rope(context(), qkv, Sequences::packed(kRows, cu_seqlens), 1, rope, inverse);
      EXPECT_LE(relative_error(context().read_floats(qkv), expected), rounding_error(element));
    }
  }
}

TEST_F(AttentionFunctions, DecodingAgreesWithAWholeSequence) {
  check_decoding({2, 1, 256}, bf16, rope_of(128, 1), {.window = 37, .scale = 0.05, .soft_cap = 2});
  check_decoding({2, 2, 96}, f32, rope_of(6, 1.5), {.window = 1});
  check_decoding({1, 1, 136}, f32, {}, {.soft_cap = 50});
}

TEST_F(AttentionFunctions, DecodingTakesACallersFunctions) {
  // A token sees the even ones among the 20 that end two before it, so the first two see nothing.
  const ops::AttentionMask mask("lagging", [](ir::Builder&) {
    return Mask{[](const Sequence&, ir::Value query) { return Interval{query - 21, query - 1}; },
                [](const Sequence&, ir::Value key) { return Interval{key + 2, key + 22}; },
                [](const Site& at) { return at.key % 2 == 0; }};
  });
  const ops::ScoreFunction alibi("alibi", [](ir::Builder& k) {
    return [slopes = k.input("slopes", f32, {2})](ir::Value score, const Site& at) {
      return Score{score + slopes.load({at.head}) * cast(f32, at.key - at.query)};
    };
  });
  const Tensor slopes = make_tensor(context(), f32, {2}, {0.5, 0.125});
  check_decoding({2, 1, 16}, f32, {},
                 {.mask = mask, .score = alibi, .arguments = {{"slopes", slopes}}});
}

TEST_F(AttentionFunctions, AScoreOfMinusInfinityHidesItsKey) {
  const ops::ScoreFunction not_own("not_own", [](ir::Builder&) {
    return [](ir::Value score, const Site& at) {
      return Score{select(at.key == at.query, -INFINITY, score)};
    };
  });
  check_decoding({1, 1, 16}, f32, {}, {.score = not_own});
}

TEST_F(AttentionFunctions, AWindowHidesTheKeysBeforeIt) {
  constexpr AttentionHeads kHeads{2, 1, 256};
  const Tensor qkv = random(48, kHeads.qkv_columns(), 1, bf16);
  const auto last_row = [](const Tensor& y) {
    return context().read_floats(y.slice(0, y.extent(0) - 1, 1));
  };
  const std::vector<float> expected =
      last_row(causal_attention(context(), qkv.slice(0, 38, 10), {1, 10}, kHeads).output);
  const Tensor y = causal_attention(context(), qkv, {1, 48}, kHeads, {}, {.window = 10}).output;
  EXPECT_LE(relative_error(last_row(y), expected), 2 * rounding_error(bf16));
  if (!target().has_fp8()) return;
  const Tensor in_fp8 = fp8_causal_attention(context(), qkv, {1, 48}, kHeads, {.window = 10});
  EXPECT_LE(relative_error(last_row(in_fp8), expected), 0.1);
}

TEST_F(AttentionFunctions, AGraphOfPackedAttentionFollowsNewLengths) {
  constexpr int kRows = 200;
  constexpr AttentionHeads kHeads{2, 1, 32};
  const AttentionOptions options{.window = 50, .soft_cap = 5};
  const Context& c = context();
  const Tensor qkv = random(kRows, kHeads.qkv_columns(), 1, bf16);
  const Tensor d_y = random(kRows, kHeads.query_columns(), 2, bf16);
  const auto gradient = [&](const Sequences& sequences, int first) {
    const Tensor part = qkv.slice(0, first, sequences.length);
    return causal_attention_backward(c, d_y.slice(0, first, sequences.length), part,
                                     causal_attention(c, part, sequences, kHeads, {}, options),
                                     sequences, kHeads, options);
  };
  const Tensor cu_seqlens = make_integers(c, {4}, {0, kRows, kRows, kRows});
  const Sequences packed = Sequences::packed(kRows, cu_seqlens);
  gradient(packed, 0);
  Tensor d_qkv;
  const auto graph = c.stream().capture([&] { d_qkv = gradient(packed, 0); });
  c.write(cu_seqlens, std::vector{0, 33, 33, 190});
  graph->replay();

  const std::vector<float> actual = c.read_floats(d_qkv);
  std::vector<float> expected = c.read_floats(gradient({1, 33}, 0));
  for (const float value : c.read_floats(gradient({1, 157}, 33))) expected.push_back(value);
  expected.resize(actual.size());
  EXPECT_LE(relative_error(actual, expected), rounding_error(bf16));
}

TEST_F(AttentionFunctions, RejectWhatMakesNoSense) {
  const Tensor qkv = random(4, 24, 1);
  EXPECT_REJECTS(apply_rope(context(), qkv, {1, 4}, 1, rope_of(5, 1)), "5 pairs in a head of 8");
  EXPECT_REJECTS(Sequences::packed(4, qkv), "cu_seqlens must be i32");
  if (on_gpu()) return;  // where a failed check ends the process's use of the device
  const Tensor falling = make_integers(context(), {3}, {0, 3, 2});
  EXPECT_ANY_THROW(causal_attention(context(), qkv, Sequences::packed(4, falling), 1));
}

}  // namespace
}  // namespace octile
