#include "octile/ops/attention/attention.h"

#include <algorithm>
#include <cmath>

#include "tests/ops/fp8_fixture.h"
#include "tests/support/rejects.h"

namespace octile {
namespace {

using ops::AttentionShape;

constexpr float kDropoutRate = 0.25;

// Attention and its gradients from their definitions, in FP64.
struct Reference {
  std::vector<float> q, k, v, d_o;
  std::vector<std::int32_t> lengths;
  std::vector<double> o, log_sum, d_q, d_k, d_v;

  std::vector<float> boosts;  // what dropout multiplies each weight by, if there is any

  explicit Reference(const AttentionShape& p, std::vector<float> dropout = {})
      : boosts(std::move(dropout)) {
    const std::size_t size = std::size_t{1} * p.batch * p.heads * p.length * p.head_size;
    q = representable_floats(p.element, size, 1, 2);
    k = representable_floats(p.element, size / p.group, 2);
    v = representable_floats(p.element, size / p.group, 3);
    d_o = representable_floats(p.element, size, 4);
    o.resize(size), d_q.resize(size), d_k.resize(k.size()), d_v.resize(k.size());
    // The first sequence is empty when padded.
    for (int i = 0; i < p.batch; ++i) lengths.push_back(p.padded ? i * 70 % p.length : p.length);
    for (int row = 0; row < p.batch * p.heads * p.length; ++row) attend(p, row);
  }

  void attend(const AttentionShape& p, int row) {
    const int d = p.head_size;
    const int head = row / p.length;
    const int seen = std::min(lengths[head / p.heads], p.causal ? row % p.length + 1 : p.length);
    const std::ptrdiff_t mine = std::ptrdiff_t{row} * d;
    const std::ptrdiff_t first = std::ptrdiff_t{head / p.group} * p.length * d;
    const auto dot = [&](const float* a, const float* b) {
      double sum = 0;
      for (int i = 0; i < d; ++i) sum += 1.0 * a[i] * b[i];
      return sum;
    };
    const double scale = p.scale != 0 ? p.scale : 1 / std::sqrt(d);
    const auto boost = [&](std::ptrdiff_t j) {
      return boosts.empty() ? 1 : boosts[std::ptrdiff_t{row} * p.length + j];
    };
    std::vector<double> weights(seen);
    std::vector<double> d_weights(seen);
    double total = 0;
    double mean = 0;
    for (std::ptrdiff_t j = 0; j < seen; ++j) {
      weights[j] = std::exp(dot(&q[mine], &k[first + j * d]) * scale);
      d_weights[j] = dot(&d_o[mine], &v[first + j * d]) * boost(j);
      total += weights[j];
      mean += weights[j] * d_weights[j];
    }
    log_sum.push_back(seen == 0 ? 0 : std::log2(total));
    for (std::ptrdiff_t j = 0; j < seen; ++j) {
      const double weight = weights[j] / total;
      const double d_score = weight * (d_weights[j] - mean / total) * scale;
      const std::ptrdiff_t other = first + j * d;
      add(&o[mine], weight * boost(j), &v[other], d);
      add(&d_v[other], weight * boost(j), &d_o[mine], d);
      add(&d_q[mine], d_score, &k[other], d);
      add(&d_k[other], d_score, &q[mine], d);
    }
  }

  static void add(double* to, double factor, const float* from, int count) {
    for (int i = 0; i < count; ++i) to[i] += factor * from[i];
  }
};

class Attention : public OpTest {
 protected:
  struct Tensors {
    Tensor q, k, v, o, log_sum, d_o, d_q, d_k, d_v, lengths, seed;

    // Results start as other data, so that an element left unwritten shows.
    Tensors(const Context& on, const AttentionShape& p, const Reference& r) {
      const auto heads = [&](const std::vector<float>& values, int group) {
        return make_tensor(on, p.element, {p.batch, p.heads / group, p.length, p.head_size},
                           values);
      };
      q = heads(r.q, 1), o = heads(r.q, 1), d_o = heads(r.d_o, 1), d_q = heads(r.q, 1);
      k = heads(r.k, p.group), v = heads(r.v, p.group);
      d_k = heads(r.k, p.group), d_v = heads(r.k, p.group);
      log_sum = on.zeros(f32, {p.batch, p.heads, p.length});
      lengths = make_integers(on, {p.batch}, r.lengths);
      seed = make_integers(on, {2}, {5, 6});
    }

    [[nodiscard]] std::vector<Named> named() const {
      return {{"q", q},
              {"k", k},
              {"v", v},
              {"o", o},
              {"log_sum", log_sum},
              {"d_o", d_o},
              {"d_q", d_q},
              {"d_k", d_k},
              {"d_v", d_v},
              {"lengths", lengths},
              {"dropout_seed", seed},
              {"dropout_rate", kDropoutRate}};
    }
  };

  // The weights and their gradients are rounded on the way, as well as the results.
  static double tolerance(const AttentionShape& p) { return 2 * rounding_error(p.element); }

  static Results forward(const Context& on, const ops::Plan& plan, const AttentionShape& p,
                         const Reference& r) {
    const Tensors t(on, p, r);
    on.run(plan, t.named());
    return {on.read_floats(t.o), on.read_floats(t.log_sum)};
  }

  static Results backward(const Context& on, const ops::Plan& plan, const AttentionShape& p,
                          const Reference& r) {
    const Tensors t(on, p, r);
    on.write(t.o, std::vector<float>(r.o.begin(), r.o.end()));
    on.write(t.log_sum, std::vector<float>(r.log_sum.begin(), r.log_sum.end()));
    on.run(plan, t.named());
    return {on.read_floats(t.d_q), on.read_floats(t.d_k), on.read_floats(t.d_v)};
  }

  // With equal scores and one key's value a unit vector, the output shows that key's fate.
  static std::vector<float> observed_dropout(AttentionShape p) {
    p.causal = false, p.element = f32;
    Reference r(p);
    std::ranges::fill(r.q, 0);
    const ops::Plan plan = candidates(ops::AttentionForward{p}, Target::cpu())[0].build();
    const std::size_t length = p.length, size = p.head_size;
    std::vector<float> boosts(r.q.size() / size * length);
    for (std::size_t first = 0; first < length; first += size) {
      for (std::size_t i = 0; i < r.v.size(); ++i)
        r.v[i] = i / size % length == first + i % size ? 1 : 0;
      const std::vector<float> o = forward(cpu_context(), plan, p, r)[0];
      for (std::size_t i = 0; i < o.size(); ++i) {
        if (o[i] != 0) boosts.at(i / size * length + first + i % size) = 1 / (1 - kDropoutRate);
      }
    }
    EXPECT_NEAR(1.0 * std::ranges::count(boosts, 0) / boosts.size(), kDropoutRate, 0.005);
    return boosts;
  }

  static void check(const AttentionShape& p) {
    const Reference r(p, p.dropout ? observed_dropout(p) : std::vector<float>());
    expect_results(
        ops::AttentionForward{p}, {{"o", r.o, tolerance(p)}, {"log_sum", r.log_sum, 1e-4}},
        [&](const Context& on, const ops::Plan& plan) { return forward(on, plan, p, r); });
    if (p.length == 1) return;  // the queries' and keys' gradients are zero
    expect_results(
        ops::AttentionBackward{p},
        {{"d_q", r.d_q, tolerance(p)}, {"d_k", r.d_k, tolerance(p)}, {"d_v", r.d_v, tolerance(p)}},
        [&](const Context& on, const ops::Plan& plan) { return backward(on, plan, p, r); });
  }

  // On a GPU, enough jobs that each persistent program takes several.
  static int many() { return on_gpu() ? 33 : 1; }
};

TEST_F(Attention, HeadSize64) { check({.batch = many(), .heads = 3, .length = 333}); }

TEST_F(Attention, HeadSize128) {
  check({.batch = many(), .heads = 3, .length = 300, .head_size = 128});
}

TEST_F(Attention, LongerThanTheRings) { check({.length = 900}); }

TEST_F(Attention, OtherHeadSizes) {
  for (const int size : {8, 32, 80})
    check({.batch = 2, .heads = 2, .length = 130, .head_size = size});
}

TEST_F(Attention, FewTokens) {
  for (const int length : {1, 9}) check({.batch = 2, .heads = 2, .length = length});
}

TEST_F(Attention, FullMask) { check({.heads = 2, .length = 257, .causal = false}); }

TEST_F(Attention, GroupedQueries) { check({.batch = 2, .heads = 4, .length = 200, .group = 2}); }

TEST_F(Attention, AFewKeyHeadsAreSharedOutByGroup) {
  const AttentionShape p{.heads = 8, .length = 390, .head_size = 32, .group = 8};
  const auto first_choice = [](const AttentionShape& shape) {
    return candidates(ops::AttentionBackward{shape}, checked_context(90).target()).front().name;
  };
  EXPECT_THAT(first_choice(p), testing::HasSubstr("splits"));
  EXPECT_THAT(first_choice({.batch = 8, .heads = 32, .length = 2048, .group = 4}),
              testing::Not(testing::HasSubstr("splits")));
  check(p);
  for (const int size : {128, 256})
    check({.heads = 6, .length = 200, .head_size = size, .group = 6});
}

TEST_F(Attention, PaddedBatches) {
  for (const bool causal : {true, false}) {
    check({.batch = 4,
           .length = 270,
           .head_size = causal ? 64 : 128,
           .causal = causal,
           .padded = true});
  }
}

TEST_F(Attention, AnotherScale) { check({.length = 70, .scale = 0.05}); }

TEST_F(Attention, DropsTheSameWeightsBothWays) {
  for (const int size : {64, 128})
    check({.batch = 2, .heads = 2, .length = 200, .head_size = size, .group = 2, .dropout = true});
  check({.heads = 2, .length = 200, .head_size = 256, .dropout = true});
}

TEST_F(Attention, F16AndF32) {
  for (const DType type : {f16, f32}) check({.heads = 2, .length = 150, .element = type});
}

TEST_F(Attention, CastsItsOutputToFp8) {
  if (!target().has_fp8()) GTEST_SKIP() << target().name() << " has no FP8";
  constexpr float kScale = 32;
  for (const int size : {48, 128}) {
    const AttentionShape p{.length = 201, .head_size = size};
    const Reference r(p);
    std::vector<double> y = r.o;
    for (double& value : y) value *= kScale;
    constexpr double kE4m3Error = 0.035;
    const auto run = [&](const Context& on, const ops::Plan& plan) {
      const Tensors t(on, p, r);
      const Destination to = make_destination(on, e4m3, p.length, size, kScale);
      const auto one_head = [](const Tensor& m) {
        return m.strided({1, 1, m.extent(0), m.extent(1)}, {0, 0, m.stride(0), 1});
      };
      std::vector<Named> arguments = t.named();
      arguments.insert(arguments.end(), {{"y", one_head(to.tensor.data)},
                                         {"y_transposed", one_head(to.tensor.transposed)},
                                         {"y_scale", to.cast.scale},
                                         {"y_inverse_scale", to.tensor.inverse_scale},
                                         {"y_amax", to.cast.amax},
                                         {"y_non_finite", to.cast.non_finite}});
      on.run(plan, arguments);
      return Results{on.read_floats(t.o), on.read_floats(to.tensor.data),
                     on.read_floats(to.tensor.transposed), on.read_floats(to.cast.amax)};
    };
    expect_results(ops::AttentionForward{p, true, e4m3, true},
                   {{"o", r.o, tolerance(p)},
                    {"y", y, kE4m3Error},
                    {"y_transposed", transposed(y, size), kE4m3Error},
                    {"y_amax", {largest_magnitude(r.o)}, tolerance(p)}},
                   run);
  }
}

TEST_F(Attention, TakesFp8Operands) {
  if (!target().has_fp8()) GTEST_SKIP() << target().name() << " has no FP8";
  for (const int size : {48, 128}) {
    ops::AttentionForward p{{.batch = 2,
                             .heads = 2,
                             .length = 450,
                             .head_size = size,
                             .group = 2,
                             .padded = size == 48,
                             .element = e4m3}};
    const Reference r(p);
    p.element = bf16, p.fp8_operands = true;
    const auto run = [&](const Context& on, const ops::Plan& plan) {
      const auto scaled = [&](std::vector<float> values, float scale,
                              const std::vector<std::int64_t>& extents) {
        for (float& value : values) value *= scale;
        return make_tensor(on, e4m3, extents, values);
      };
      std::vector<float> v_transposed;
      for (auto head = r.v.begin(); head != r.v.end(); head += p.length * size) {
        const std::vector<float> turned =
            transposed(std::vector(head, head + p.length * size), size);
        v_transposed.insert(v_transposed.end(), turned.begin(), turned.end());
      }
      const Tensors t(on, p, r);
      const Tensor q = scaled(r.q, 2, {2, 2, p.length, size}),
                   k = scaled(r.k, 8, {2, 1, p.length, size});
      const Tensor v = scaled(v_transposed, 4, {2, 1, size, p.length});
      const Tensor inverse = make_tensor(on, f32, {3}, {0.5, 0.125, 0.25});
      on.run(plan, {{"q", q},
                    {"k", k},
                    {"v_transposed", v},
                    {"q_inverse_scale", inverse.slice(0, 0, 1)},
                    {"k_inverse_scale", inverse.slice(0, 1, 1)},
                    {"v_inverse_scale", inverse.slice(0, 2, 1)},
                    {"lengths", t.lengths},
                    {"o", t.o},
                    {"log_sum", t.log_sum}});
      return Results{on.read_floats(t.o), on.read_floats(t.log_sum)};
    };
    // The operands are exact, so this is the rounding of the weights to four bits.
    expect_results(p, {{"o", r.o, 0.025}, {"log_sum", r.log_sum, 1e-3}}, run);
  }
}

TEST_F(Attention, DeterministicGradientsRepeatBitForBit) {
  const AttentionShape p{.batch = 2, .heads = 2, .length = 700};
  const Reference r(p);
  for_each_plan(ops::AttentionBackward{p, true}, [&](const Context& on, const ops::Plan& plan) {
    const Results first = backward(on, plan, p, r);
    EXPECT_LE(relative_error(first[0], r.d_q), tolerance(p));
    EXPECT_TRUE(backward(on, plan, p, r) == first);
  });
}

TEST_F(Attention, OlderTargetsPassTheChecker) {
  const AttentionShape p{.heads = 2, .length = 200};
  const Reference r(p);
  for (const int capability : {75, 80}) {
    const Context& on = checked_context(capability);
    const ops::Plan there = candidates(ops::AttentionForward{p}, on.target())[0].build();
    const ops::Plan back = candidates(ops::AttentionBackward{p}, on.target())[0].build();
    EXPECT_LE(relative_error(forward(on, there, p, r)[0], r.o), tolerance(p));
    EXPECT_LE(relative_error(backward(on, back, p, r)[0], r.d_q), tolerance(p));
  }
}

TEST_F(Attention, RejectsWhatMakesNoSense) {
  EXPECT_REJECTS(candidates(ops::AttentionForward{{.head_size = 20}}, target()), "multiple of 8");
  EXPECT_REJECTS(candidates(ops::AttentionForward{{.heads = 3, .group = 2}}, target()),
                 "groups of 2");
  EXPECT_REJECTS(candidates(ops::AttentionBackward{{.element = e4m3}}, target()), "not e4m3");
}

}  // namespace
}  // namespace octile
