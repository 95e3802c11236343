#include "octile/ops/gemm/gemm.h"

#include <algorithm>
#include <map>
#include <numbers>

#include "octile/runtime/functional/matmul.h"
#include "tests/ops/fp8_fixture.h"
#include "tests/support/rejects.h"

namespace octile {
namespace {

using ops::GemmProblem;

constexpr auto parse = ops::StepList::parse;

struct Size {
  int m, n, k;
};

double gelu(double x) {
  return 0.5 * x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

double gelu_slope(double x) { return (gelu(x + 1e-6) - gelu(x - 1e-6)) / 2e-6; }

// Zeroes all but the two largest of each four along rows of `columns`.
std::vector<float> pruned(std::vector<float> values, int columns) {
  for (std::size_t row = 0; row < values.size(); row += columns) {
    for (int first = 0; first < columns; first += 4) {
      std::vector<float*> group;
      for (int i = first; i < std::min(first + 4, columns); ++i) group.push_back(&values[row + i]);
      std::ranges::sort(group, {}, [](const float* x) { return std::pair(-std::abs(*x), x); });
      for (std::size_t i = 2; i < group.size(); ++i) *group[i] = 0;
    }
  }
  return values;
}

// One problem's data, its results in FP64, and how to get them from a plan.
class Case {
 public:
  Case(const GemmProblem& problem, Size size)
      : p_(problem),
        size_(size),
        a_(representable_floats(p_.a, std::size_t{1} * size.m * size.k, 1)),
        b_(representable_floats(p_.b, std::size_t{1} * size.n * size.k, 2,
                                is_fp8(p_.b) ? 1 : 1 / std::sqrt(size.k))),
        bias_(random_floats(size.n, 3)),
        side_(representable_floats(p_.activation, std::size_t{1} * size.m * size.n, 4)),
        inverse_scale_(is_fp8(p_.a) ? 2 / std::sqrt(size.k) : 2) {}

  [[nodiscard]] std::vector<Expectation> expected() const {
    std::vector<double> c;
    std::vector<double> preactivation;
    std::vector<double> sums(size_.n);
    const std::vector<float> b = p_.b_sparse ? pruned(b_, size_.k) : b_;
    for (int i = 0; i < size_.m * size_.n; ++i) {
      const float* row = a_.data() + std::ptrdiff_t{i / size_.n} * size_.k;
      const float* column = b.data() + std::ptrdiff_t{i % size_.n} * size_.k;
      double x = 0;
      for (int term = 0; term < size_.k; ++term) x += 1.0 * row[term] * column[term];
      x = x * 0.5 * inverse_scale_ + (has("bias") ? bias_[i % size_.n] : 0);
      preactivation.push_back(has("keep") ? x : gelu_slope(x));
      if (has("gelu_tanh")) x = gelu(x);
      if (has("gelu_tanh_gradient")) x *= gelu_slope(side_[i]);
      if (has("times_derivative")) x *= side_[i];
      if (has("residual") || p_.accumulate) x += side_[i];
      sums[i % size_.n] += x;
      c.push_back(x);
    }
    // FP8 tensor cores keep about 14 bits of a sum, and the GPU's tanh 11.
    const double arithmetic = is_fp8(p_.a) || has("gelu_tanh") ? 2e-3 : 2e-5;
    const auto stored = [&](DType type, std::vector<double> values, float scale) {
      if (!is_fp8(type)) return Expectation{"", values, std::max(rounding_error(type), arithmetic)};
      for (double& value : values) value = round_to_fp8(type, value * scale);
      // A sum that is slightly off now and then rounds the other way.
      return Expectation{"", values, type == e4m3 ? 0.012 : 0.02};
    };
    std::vector<Expectation> all;
    const auto add = [&](const char* name, Expectation expectation) {
      expectation.name = name;
      all.push_back(std::move(expectation));
    };
    add("c", stored(p_.output, c, kOutputScale));
    if (p_.transposed_copy)
      add("c_transposed", stored(p_.output, transposed(c, size_.n), kOutputScale));
    if (has("keep") || has("keep_gelu_tanh_derivative")) {
      add("preactivation", stored(p_.activation, preactivation, 1));
    }
    if (has("column_sums")) add("column_sums", {"", sums, arithmetic});
    if (is_fp8(p_.output)) {
      add("c_amax", {"", {largest_magnitude(c)}, arithmetic});
      add("c_inverse_scale", {"", {1 / kOutputScale}, 0});
    }
    return all;
  }

  [[nodiscard]] std::vector<std::vector<float>> run(const Context& on, const ops::Plan& plan,
                                                    const std::vector<Expectation>& wanted) const {
    const auto [m, n, k] = size_;
    const auto factor = [&](DType type, const std::vector<float>& values, int rows, bool flipped) {
      return flipped ? make_tensor(on, type, {size_.k, rows}, transposed(values, size_.k))
                     : make_tensor(on, type, {rows, size_.k}, values);
    };
    const Tensor b = factor(p_.b, b_, n, p_.b_transposed);
    const SparseMatrix sparse = p_.b_sparse ? compress_sparse(on, {.data = b}) : SparseMatrix{b};
    // Results start as data too, so that an element left unwritten shows.
    const std::map<std::string, Tensor> tensors = {
        {"a", factor(p_.a, a_, m, p_.a_transposed)},
        {"b", sparse.values},
        {"b_positions", sparse.positions},
        {"a_inverse_scale", make_tensor(on, f32, {1}, {0.5})},
        {"b_inverse_scale", make_tensor(on, f32, {1}, {inverse_scale_})},
        {"bias", make_tensor(on, f32, {n}, bias_)},
        {"preactivation", make_tensor(on, p_.activation, {m, n}, side_)},
        {"residual", make_tensor(on, p_.activation, {m, n}, side_)},
        {"column_sums", on.zeros(f32, {n})},
        {"c", make_tensor(on, p_.output, {m, n}, side_)},
        {"c_transposed", make_tensor(on, p_.output, {n, m}, side_)},
        {"c_scale", make_tensor(on, f32, {1}, {kOutputScale})},
        {"c_inverse_scale", on.zeros(f32, {1})},
        {"c_amax", on.zeros(f32, {1})},
        {"c_non_finite", on.zeros(i32, {1})}};
    std::vector<Named> arguments;
    arguments.reserve(tensors.size());
    for (const auto& [name, tensor] : tensors) arguments.emplace_back(name, tensor);
    on.run(plan, arguments);

    std::vector<std::vector<float>> results;
    results.reserve(wanted.size());
    for (const Expectation& one : wanted) results.push_back(on.read_floats(tensors.at(one.name)));
    return results;
  }

 private:
  static constexpr float kOutputScale = 16;

  [[nodiscard]] bool has(std::string_view name) const {
    return std::ranges::any_of(p_.epilogue.steps(), [&](const ops::Step& step) {
      return step.declaration().name == name;
    });
  }

  GemmProblem p_;
  Size size_;
  std::vector<float> a_, b_, bias_, side_;
  float inverse_scale_;
};

class Gemm : public OpTest {
 protected:
  // A problem's own sizes only choose candidates, so `guides` reaches the tiles of large problems
  // with data that is quick to check.
  static void check(GemmProblem problem, Size size, const std::vector<Size>& guides) {
    if (!target().has_fp8() && (is_fp8(problem.a) || is_fp8(problem.output))) {
      GTEST_SKIP() << target().name() << " has no FP8";
    }
    if (problem.b_sparse && on_gpu() && !target().has_bf16_mma()) {
      GTEST_SKIP() << target().name() << " has no sparse products";
    }
    const Case data(problem, size);
    const std::vector<Expectation> expected = data.expected();
    for (const Size guide : guides) {
      problem.m = guide.m, problem.n = guide.n, problem.k = guide.k;
      expect_results(problem, expected, [&](const Context& on, const ops::Plan& plan) {
        return data.run(on, plan, expected);
      });
    }
  }

  // Enough tiles that a persistent program takes several, and enough steps that a ring wraps.
  static Size ragged() { return on_gpu() ? Size{2100, 2201, 900} : Size{530, 301, 900}; }
  static constexpr Size kLarge = {16384, 6144, 2048};
  static constexpr Size kDeep = {128, 256, 16384};
  static constexpr Size kSmall = {131, 77, 300};
};

TEST_F(Gemm, Fp8Fast) { check({.a = e4m3, .b = e4m3}, ragged(), {kLarge}); }

TEST_F(Gemm, Fp8Promoted) { check({.a = e5m2, .b = e4m3, .promote = true}, ragged(), {kLarge}); }

TEST_F(Gemm, Fp8SplitAndAccumulated) {
  check({.a = e5m2, .b = e4m3, .promote = true, .output = f32, .accumulate = true}, {131, 77, 2500},
        {kDeep, kLarge});
}

// The fused loss redoes a product over its own result only if some row needs that.
TEST_F(Gemm, WritesNothingWithNoRealRows) {
  const GemmProblem problem{.m = kDeep.m, .n = kDeep.n, .k = kDeep.k, .skips_m = true};
  const std::vector<float> before(std::size_t{128} * 64, 3);
  for_each_plan(problem, [&](const Context& on, const ops::Plan& plan) {
    const Tensor c = make_tensor(on, bf16, {128, 64}, before);
    on.run(plan, {{"a", random_tensor(on, bf16, {128, 1024}, 1)},
                  {"b", random_tensor(on, bf16, {64, 1024}, 2)},
                  {"real_rows", make_integers(on, {1}, {0})},
                  {"c", c}});
    EXPECT_EQ(on.read_floats(c), before);
  });
}

TEST_F(Gemm, Bf16WithBiasAndResidual) {
  check({.epilogue = parse("bias+residual")}, kSmall, {kLarge, kDeep});
}

TEST_F(Gemm, Bf16WithTransposedWeights) { check({.b_transposed = true}, kSmall, {kLarge}); }

TEST_F(Gemm, Bf16WithBothTransposed) {
  check({.a_transposed = true, .b_transposed = true, .output = f32}, kSmall, {kLarge, kDeep});
}

TEST_F(Gemm, F16AndF32) {
  check({.a = f16, .b = f16, .output = f16}, kSmall, {kSmall});
  check({.a = f32,
         .b = f32,
         .b_transposed = true,
         .epilogue = parse("bias+residual"),
         .activation = f32,
         .output = f32},
        kSmall, {kLarge});
}

TEST_F(Gemm, GeluToFp8) {
  for (const DType activation : {bf16, e4m3}) {
    check({.a = e4m3,
           .b = e4m3,
           .epilogue = parse(activation == bf16 ? "bias+keep_gelu_tanh_derivative+gelu_tanh"
                                                : "bias+keep+gelu_tanh"),
           .activation = activation,
           .output = e4m3,
           .transposed_copy = true},
          {301, 531, 200}, {activation == bf16 ? kDeep : kLarge});
  }
}

TEST_F(Gemm, GeluGradientToFp8) {
  for (const DType activation : {bf16, e4m3}) {
    check({.a = e5m2,
           .b = e4m3,
           .promote = true,
           .epilogue = parse(activation == bf16 ? "times_derivative+column_sums"
                                                : "gelu_tanh_gradient+column_sums"),
           .activation = activation,
           .output = e5m2,
           .transposed_copy = true},
          {301, 531, 200}, {kLarge});
  }
}

TEST_F(Gemm, FewTokens) {
  constexpr Size kDecoding = {16, 4096, 4096};
  check({.epilogue = parse("bias+residual")}, {19, 200, 1500}, {kDecoding});
  check({.a = e4m3, .b = e4m3, .output = f32}, {1, 200, 3002}, {kDecoding});
}

TEST_F(Gemm, InvariantWeightsStartEarly) {
  // With fewer steps than stages and with more, and with several work tiles for a program.
  for (const Size size :
       {Size{1, 77, 300}, {1, on_gpu() ? 9000 : 200, 4000}, {20, on_gpu() ? 9000 : 300, 4000}}) {
    check({.a = e4m3, .b = e4m3, .b_invariant = true, .epilogue = parse("residual")}, size,
          {{16, 4096, 4096}});
  }
  for (const int tokens : {1, 3}) {
    check({.b_sparse = true, .b_invariant = true}, {tokens, 200, 3000}, {{16, 4096, 4096}});
    check({.a = e4m3, .b = e4m3, .b_sparse = true, .b_invariant = true}, {tokens, 200, 6000},
          {{16, 4096, 4096}});
  }
  // Few tiles and a long K, so that K is split.
  check({.a = e4m3, .b = e4m3, .b_invariant = true}, {1, 200, 3000}, {{16, 768, 8192}});
  check({.a = e4m3, .b = e4m3, .promote = true, .b_invariant = true}, {1, 200, 3000},
        {{16, 768, 8192}});
  // The rows below a single token would enter these sums.
  check({.b_invariant = true, .epilogue = parse("column_sums")}, {1, 200, 3000},
        {{16, 4096, 4096}});
}

TEST_F(Gemm, SparseFp8) {
  check({.a = e4m3, .b = e4m3, .b_sparse = true},
        on_gpu() ? Size{1100, 2201, 901} : Size{270, 301, 901}, {kLarge});
}

TEST_F(Gemm, SparseBf16WithBiasAndResidual) {
  check({.b_sparse = true, .epilogue = parse("bias+residual")}, kSmall, {kLarge, kDeep});
}

TEST_F(Gemm, SparseWithFewTokens) {
  constexpr Size kDecoding = {16, 4096, 4096};
  check({.b_sparse = true, .epilogue = parse("residual")}, {1, 200, 3002}, {kDecoding});
  check(
      {.a = e4m3, .b = e4m3, .b_sparse = true, .epilogue = parse("bias+gelu_tanh"), .output = e4m3},
      {19, 200, 6003}, {kDecoding});
}

TEST_F(Gemm, ColumnSumsIgnoreTheBiasOfRowsPastTheEnd) {
  check({.epilogue = parse("bias+column_sums")}, {9, 40, 24}, {{9, 40, 24}});
}

TEST_F(Gemm, OneElement) { check({.a = e4m3, .b = e4m3, .output = f32}, {1, 1, 1}, {{1, 1, 1}}); }

TEST_F(Gemm, OlderTargetsPassTheChecker) {
  for (const auto& [capability, sparse] :
       {std::pair{75, false}, {80, false}, {80, true}, {89, false}, {89, true}}) {
    const DType type = capability == 89 ? e4m3 : bf16;
    const GemmProblem problem{.m = 4096,
                              .n = 4096,
                              .k = 4096,
                              .a = type,
                              .b = type,
                              .promote = !sparse,
                              .b_sparse = sparse,
                              .epilogue = parse("bias")};
    const Case data(problem, {131, 200, 700});
    const std::vector<Expectation> expected = data.expected();
    const Context& checked = checked_context(capability);
    for (const ops::Candidate& candidate : candidates(problem, checked.target())) {
      EXPECT_LE(
          relative_error(data.run(checked, candidate.build(), expected)[0], expected[0].values),
          expected[0].tolerance)
          << capability << " " << candidate.name;
    }
  }
}

TEST_F(Gemm, RejectsWhatMakesNoSense) {
  const Target hopper = Target::gpu(90);
  EXPECT_REJECTS(candidates(GemmProblem{.a = e4m3}, hopper), "both be FP8 or of one float type");
  EXPECT_REJECTS(candidates(GemmProblem{.a = e4m3, .b = e4m3, .b_transposed = true}, hopper),
                 "cannot transpose FP8");
  EXPECT_REJECTS(candidates(GemmProblem{.groups = 2, .b_sparse = true}, hopper),
                 "a sparse `b` goes with no");
  EXPECT_REJECTS(candidates(GemmProblem{.b_sparse = true}, Target::gpu(75)), "needs sm_80");
  EXPECT_REJECTS(candidates(GemmProblem{.accumulate = true}, hopper), "only an f32 output");
  EXPECT_REJECTS(candidates(GemmProblem{.a = e4m3, .b = e4m3}, Target::gpu(80)),
                 "sm_80 has no FP8");
}

}  // namespace
}  // namespace octile
