#include "octile/runtime/functional/epilogue.h"

#include "octile/autotune/registry.h"
#include "octile/ops/cast.h"
#include "octile/ops/gemm/gemm.h"
#include "octile/runtime/functional/blocks.h"
#include "octile/runtime/functional/elementwise.h"
#include "octile/runtime/functional/matmul.h"
#include "octile/runtime/functional/operands.h"
#include "octile/runtime/functional/rope.h"
#include "octile/runtime/functional/step_arguments.h"
#include "tests/ops/epilogue_reference.h"
#include "tests/support/rejects.h"

namespace octile {
namespace {

using ops::Activation;
using Chain = std::function<void(ReferenceEpilogue&)>;
using Results = std::vector<std::vector<float>>;

constexpr float kOutputScale = 2;

// What a reference says that a kernel must write, and the tensors for it to do so.
class Outcome {
 public:
  // `arithmetic` is the error that does not come from rounding a result.
  Outcome(ReferenceEpilogue reference, DType output, double arithmetic)
      : reference_(std::move(reference)), output_(output) {
    const auto expect = [&](const char* name, DType type, std::vector<double> values, float scale) {
      if (is_fp8(type)) {
        for (double& value : values) value = round_to_fp8(type, value * scale);
      }
      // A value that is slightly off now and then rounds the other way.
      const double rounding = is_fp8(type) ? 0.02 + 5 * arithmetic : rounding_error(type);
      expected.push_back({name, std::move(values), std::max(rounding, arithmetic)});
    };
    const std::vector<double>& result = reference_.result();
    expect("result", output, result, kOutputScale);
    if (is_fp8(output)) {
      expect("transposed", output, transposed(result, reference_.columns()), kOutputScale);
      expect("amax", f32, {largest_magnitude(result)}, 1);
    }
    for (const auto& operand : reference_.operands()) {
      if (!operand.after.empty()) expect("a side output", operand.element, operand.after, 1);
    }
  }

  [[nodiscard]] const ops::StepList& steps() const { return reference_.steps(); }

  Results run(const Context& on,
              const std::function<void(const EpilogueSteps&, const Destination&)>& launch) const {
    EpilogueSteps all;
    std::vector<Tensor> outputs;
    auto next = reference_.operands().begin();
    for (const ops::Step& step : steps().steps()) {
      std::vector<EpilogueSteps::Operand> bound;
      for (; bound.size() < step.declaration().inputs.size() + step.declaration().outputs.size();
           ++next) {
        if (next->extents.empty()) {
          bound.emplace_back(next->before[0]);
          continue;
        }
        bound.emplace_back(make_tensor(on, next->element, next->extents, next->before));
        if (!next->after.empty()) outputs.push_back(std::get<Tensor>(bound.back()));
      }
      all = all | EpilogueSteps(step, bound);
    }
    Destination to =
        make_destination(on, output_, reference_.rows(), reference_.columns(), kOutputScale);
    if (is_fp8(output_)) {
      outputs.insert(outputs.begin(), {to.tensor.transposed, to.cast.amax});
    } else {
      to = into(to.tensor.data);
    }
    launch(all, to);
    Results results = {on.read_floats(to.tensor.data)};
    for (const Tensor& output : outputs) results.push_back(on.read_floats(output));
    return results;
  }

  void check(const Results& results) const {
    for (std::size_t i = 0; i < expected.size(); ++i) {
      EXPECT_LE(relative_error(results.at(i), expected[i].values), expected[i].tolerance)
          << expected[i].name << " of " << steps().id().text();
    }
  }

  std::vector<Expectation> expected;

 private:
  ReferenceEpilogue reference_;
  DType output_;
};

// Two operands, with a `b` for each group, and their product.
struct Product {
  static constexpr int kK = 160;

  Product(const ops::GemmProblem& problem, int m, int n, const std::vector<int>& ends)
      : p(problem), m(m), n(n), groups(static_cast<int>(ends.size())), ends(ends) {
    const int blocks = ceil_div(n, 128), weights = std::max(groups, 1);
    a = representable_floats(p.a, m * kK, 1);
    b = representable_floats(p.b, weights * n * kK, 2, is_fp8(p.b) ? 1 : 0.1F);
    for (int i = 0; i < weights * blocks * 2; ++i) block_scales.push_back(0.0625F + i / 256.0F);
    for (int i = 0; i < m * n; ++i) {
      const int group = static_cast<int>(std::ranges::upper_bound(ends, i / n) - ends.begin());
      const float *row = &a[i / n * kK], *column = &b[(group * n + i % n) * kK];
      const float* scales = &block_scales[(group * blocks + i % n / 128) * 2];
      double sum = 0;
      for (int k = 0; k < kK; ++k)
        sum += 1.0 * row[k] * column[k] * (p.block_scaled ? scales[k / 128] : 1);
      values.push_back(is_fp8(p.a) && !p.block_scaled ? sum / 8 : sum);
    }
    const int rank = p.update_rank;
    a_update = representable_floats(bf16, m * rank, 3);
    b_update = representable_floats(bf16, n * rank, 4, 0.2F);
    for (int i = 0; i < m * n; ++i) {
      for (int r = 0; r < rank; ++r)
        values[i] += 1.0 * a_update[i / n * rank + r] * b_update[i % n * rank + r];
    }
  }

  [[nodiscard]] QuantizedTensor x(const Context& on) const {
    return {.data = make_tensor(on, p.a, {m, kK}, a),
            .inverse_scale = p.block_scaled
                                 ? make_tensor(on, f32, {2, m}, std::vector<float>(2 * m, 1))
                                 : make_tensor(on, f32, {1}, {0.5F})};
  }
  [[nodiscard]] QuantizedTensor weight(const Context& on) const {
    const int weights = std::max(groups, 1);
    return {.data = make_tensor(on, p.b, {weights * n, kK}, b),
            .inverse_scale =
                p.block_scaled ? make_tensor(on, f32, {weights, ceil_div(n, 128), 2}, block_scales)
                               : make_tensor(on, f32, {1}, {0.25F})};
  }
  [[nodiscard]] Epilogue::Update update(const Context& on) const {
    if (p.update_rank == 0) return {};
    return {make_tensor(on, bf16, {m, p.update_rank}, a_update),
            make_tensor(on, bf16, {n, p.update_rank}, b_update)};
  }
  [[nodiscard]] Tensor group_ends(const Context& on) const {
    return ends.empty() ? Tensor() : make_integers(on, {groups}, ends);
  }

  void launch(const Context& on, const ops::Plan& plan, const EpilogueSteps& steps,
              const Destination& c) const {
    const QuantizedTensor left = x(on), right = weight(on);
    const Tensor stored = p.b_transposed ? make_tensor(on, p.b, {kK, n}, transposed(b, kK))
                                         : (groups > 0 ? unstack(right.data, groups) : right.data);
    const Tensor ends = group_ends(on);
    const Epilogue::Update factors = update(on);
    const StepArguments sides(steps, m, n / steps.list().takes(), groups);
    on.run(plan,
           sides.after({{"a", left.data},
                        {"a_inverse_scale", left.inverse_scale},
                        {"b", stored},
                        {"a_update", factors.left},
                        {"b_update", factors.right},
                        {"b_inverse_scale", p.block_scaled && groups == 0 ? right.inverse_scale[0]
                                                                          : right.inverse_scale},
                        {"group_ends", ends},
                        {"c", c.tensor.data},
                        {"c_transposed", c.tensor.transposed},
                        {"c_inverse_scale", c.tensor.inverse_scale},
                        {"c_scale", c.cast.scale},
                        {"c_amax", c.cast.amax},
                        {"c_non_finite", c.cast.non_finite}}));
  }

  ops::GemmProblem p;
  int m, n, groups;
  std::vector<int> ends;
  std::vector<float> a, b, block_scales, a_update, b_update;
  std::vector<double> values;
};

class EpilogueTest : public OpTest {
 protected:
  // FP8 tensor cores keep about 14 bits of a sum, and the GPU's tanh 11.
  static double arithmetic() { return on_gpu() ? 2e-3 : 1e-4; }

  static Outcome outcome_of(const Product& product, const Chain& chain, double arithmetic) {
    ReferenceEpilogue reference(product.values, product.n, product.p.activation, product.ends);
    chain(reference);
    return {reference, product.p.output, arithmetic};
  }

  // Every candidate that a large problem has on this device or on Hopper, and the first on Ampere.
  static void check_gemm(ops::GemmProblem p, int m, int n, const Chain& chain,
                         const std::vector<int>& ends = {}) {
    if (!target().has_fp8() && is_fp8(p.a)) GTEST_SKIP() << target().name() << " has no FP8";
    if (!can_fuse_update(p, target())) GTEST_SKIP() << target().name() << " has no wgmma";
    const Product product(p, m, n, ends);
    const Outcome outcome = outcome_of(product, chain, 2e-3);
    if (p.m == 0) p.m = 16384, p.n = 8192, p.k = 2048;
    p.groups = product.groups;
    p.epilogue = outcome.steps();
    p.transposed_copy = is_fp8(p.output);
    const auto run = [&](const Context& on, const ops::Plan& plan) {
      return outcome.run(on, [&](const EpilogueSteps& steps, const Destination& c) {
        product.launch(on, plan, steps, c);
      });
    };
    expect_results(p, outcome.expected, run);
    const Context& older = checked_context(is_fp8(p.a) ? 89 : 80);
    if (can_fuse_update(p, older.target()))
      outcome.check(run(older, candidates(p, older.target()).front().build()));
  }

  // As a layer would call it, whether the GEMM can run the steps or not.
  static void check_linear(const ops::GemmProblem& p, int m, int n, const Chain& chain,
                           const std::vector<int>& ends = {}) {
    if (!target().has_fp8() && is_fp8(p.a)) GTEST_SKIP() << target().name() << " has no FP8";
    const Product product(p, m, n, ends);
    const Outcome outcome = outcome_of(product, chain, p.a == f32 ? arithmetic() : 8e-3);
    const Context& on = context();
    outcome.check(outcome.run(on, [&](const EpilogueSteps& steps, const Destination& y) {
      linear_forward(on, product.x(on), product.weight(on),
                     {.steps = steps, .update = product.update(on)}, y, product.group_ends(on));
    }));
  }

  static void check_cast(DType input, DType output, int rows, int columns, const Chain& chain,
                         const std::vector<int>& ends = {}) {
    const std::vector<float> x = representable_floats(input, rows * columns, 1, 2);
    ReferenceEpilogue reference({x.begin(), x.end()}, columns, input, ends);
    chain(reference);
    const Outcome outcome(reference, output, arithmetic());
    const ops::Cast p{.columns = columns / outcome.steps().takes(),
                      .input = input,
                      .output = output,
                      .transposed_copy = is_fp8(output),
                      .epilogue = outcome.steps(),
                      .activation = input,
                      .groups = static_cast<int>(ends.size())};
    expect_results(p, outcome.expected, [&](const Context& on, const ops::Plan& plan) {
      return outcome.run(on, [&](const EpilogueSteps& steps, const Destination& y) {
        const Tensor from = make_tensor(on, input, {rows, columns}, x);
        const Tensor group_ends = ends.empty() ? Tensor() : make_integers(on, {p.groups}, ends);
        const StepArguments sides(steps, rows, p.columns, p.groups);
        on.run(plan, with_output(sides.after({{"x", from}, {"group_ends", group_ends}}), y));
      });
    });
  }

  const ReferenceActivation swiglu = reference_silu().gated();
  const Chain gate = [&](ReferenceEpilogue& e) { e.bias().keep().activate(swiglu); };
  const Chain gate_gradient = [&](ReferenceEpilogue& e) { e.gradient(swiglu).column_sums(); };
  const std::vector<int> uneven = {0, 128, 128, 256};
};

std::vector<ReferenceActivation> all_activations() {
  const Activation logistic(
      "logistic", [](ir::Value x) { return ir::reciprocal(ir::exp(-x) + 1.0F); },
      [](ir::Value x) { return ir::reciprocal(ir::exp(x) + ir::exp(-x) + 2.0F); });
  return {reference_gelu_tanh(),
          reference_silu(),
          {Activation::gelu(), [](double x) { return x / 2 * std::erfc(-x / std::sqrt(2)); }},
          {Activation::relu(), [](double x) { return x > 0 ? x : 0; }},
          {Activation::squared_relu(), [](double x) { return x > 0 ? x * x : 0; }},
          {logistic, [](double x) { return 1 / (1 + std::exp(-x)); }}};
}

TEST_F(EpilogueTest, EveryActivationInACast) {
  for (const ReferenceActivation& plain : all_activations()) {
    for (const ReferenceActivation& f : {plain, plain.gated()}) {
      SCOPED_TRACE(f.value.name());
      check_cast(f32, f32, 9, 26, [&](auto& e) { e.keep_derivative(f).activate(f).gradient(f); });
    }
  }
}

TEST_F(EpilogueTest, GeluHasErfToSevenDigits) {
  std::vector<float> x;
  for (int i = -1000; i < 1000; ++i) x.push_back(i / 128.0F);
  const Tensor y = context().empty(f32, {1, 2000});
  activate(context(), Activation::gelu(), make_tensor(context(), f32, {1, 2000}, x), into(y));
  const std::vector<float> values = context().read_floats(y);
  for (std::size_t i = 0; i < x.size(); ++i) {
    ASSERT_NEAR(values[i], x[i] / 2.0 * std::erfc(-x[i] / std::sqrt(2)), 4e-7 * std::abs(x[i]));
  }
}

TEST_F(EpilogueTest, SimpleStepsMayRepeat) {
  const Chain chain = [](auto& e) {
    e.scale(0.75F).bias().soft_cap(2).residual().scale(-3).residual().column_sums();
  };
  check_cast(bf16, bf16, 35, 301, chain);
  check_gemm({}, 131, 77, chain);
}

TEST_F(EpilogueTest, GatingInACastOfAnyWidth) {
  for (const int hidden : {13, 136, 256}) {
    check_cast(bf16, e4m3, 70, 2 * hidden, gate);
    check_cast(bf16, e5m2, 70, hidden, gate_gradient);
  }
  check_cast(
      bf16, e5m2, 256, 24, [&](auto& e) { e.bias().gradient(swiglu).column_sums(); }, uneven);
}

TEST_F(EpilogueTest, AUsersStepCountsNothingPastTheEdges) {
  const Chain chain = [](auto& e) { e.custom().column_sums(); };
  check_cast(bf16, e4m3, 35, 301, chain);
  check_gemm({.a = e4m3, .b = e4m3, .output = e4m3}, 131, 77, chain);
  // With few tokens the operands are swapped, and with a long K it is split.
  check_gemm({.m = 16, .n = 4096, .k = 4096}, 19, 77, chain);
}

TEST_F(EpilogueTest, AUsersStepRunsOnEachPart) {
  const Chain chain = [&](auto& e) { e.custom().activate(swiglu); };
  check_cast(bf16, bf16, 35, 2 * 45, chain);
  check_gemm({}, 70, 2 * 128, chain);
}

TEST_F(EpilogueTest, GatingInAGemm) {
  check_gemm({.a = e4m3, .b = e4m3, .output = e4m3}, 131, 2 * 384, gate);
  check_gemm({}, 70, 2 * 128, [&](auto& e) { e.keep_derivative(swiglu).activate(swiglu); });
  check_gemm({.a = e4m3, .b = e4m3, .activation = e4m3, .output = e4m3}, 70, 2 * 128,
             [&](auto& e) { e.bias().keep().activate(swiglu).column_sums(); });
}

TEST_F(EpilogueTest, GatingsGradientInAGemm) {
  check_gemm({.a = e5m2, .b = e4m3, .promote = true, .output = e5m2}, 131, 384, gate_gradient);
  check_gemm({.a = e5m2, .b = e4m3, .promote = true, .activation = e4m3, .output = e5m2}, 70, 128,
             [](auto& e) { e.times_derivative(2); });
  check_gemm({.b_transposed = true}, 70, 128, gate_gradient);
}

TEST_F(EpilogueTest, AnUpdateComesBeforeTheSteps) {
  check_gemm({.a = e4m3, .b = e4m3, .update_rank = 32, .output = e4m3}, 131, 2 * 384, gate);
  check_gemm({.a = e5m2, .b = e4m3, .promote = true, .update_rank = 3, .output = e5m2}, 70, 128,
             gate_gradient);
  check_gemm({.a = e4m3, .b = e4m3, .block_scaled = true, .update_rank = 16}, 70, 200,
             [](auto& e) { e.bias(); });
  check_gemm({.b_transposed = true, .update_rank = 48}, 300, 77, [](auto&) {});
}

TEST_F(EpilogueTest, ALinearAddsAnUpdateOfAnyRank) {
  for (const int rank : {8, 100}) {
    check_linear({.a = e4m3, .b = e4m3, .update_rank = rank}, 5, 2 * 128, gate);
    check_linear({.update_rank = rank}, 70, 2 * 40, gate);
  }
}

TEST_F(EpilogueTest, GatingWithGroupsAndBlockScales) {
  check_gemm({.a = e4m3, .b = e4m3, .output = e4m3}, 256, 2 * 128, gate, uneven);
  check_gemm({.a = e4m3, .b = e4m3, .block_scaled = true}, 256, 2 * 256, gate, uneven);
  check_gemm({.a = e4m3, .b = e4m3, .block_scaled = true}, 256, 128, gate_gradient, uneven);
}

TEST_F(EpilogueTest, ALinearGatesAtAnyHiddenSize) {
  const ops::GemmProblem wide{.a = f32, .b = f32, .activation = f32, .output = f32};
  const ops::GemmProblem fp8{.a = e4m3, .b = e4m3, .activation = e4m3, .output = e4m3};
  for (const ops::GemmProblem& p : {wide, fp8}) {
    for (const int hidden : {37, 128}) {
      check_linear(p, 21, 2 * hidden, gate);
      check_linear(p, 21, hidden, gate_gradient);
    }
    check_linear(p, 256, 2 * 24, gate, uneven);
    check_linear(p, 256, 24, gate_gradient, uneven);
  }
}

TEST_F(EpilogueTest, RopeInACastOfAnyHeadSize) {
  for (const auto& [size, pairs] : {std::pair{64, 32}, {128, 48}, {24, 5}}) {
    const Chain gradient = [&](auto& e) { e.scale(0.5F).rope(size, pairs, true).column_sums(); };
    check_cast(f32, e5m2, 70, 3 * size, gradient);
    check_cast(bf16, bf16, 35, 2 * size, [&](auto& e) { e.custom().rope(size, pairs).keep(); });
  }
}

TEST_F(EpilogueTest, RopeInAGemm) {
  check_gemm({.a = e4m3, .b = e4m3}, 131, 5 * 64, [](auto& e) { e.bias().rope(64, 32); });
  check_gemm({.a = e4m3, .b = e4m3, .block_scaled = true}, 70, 3 * 64,
             [](auto& e) { e.rope(64, 32); });
  check_gemm({.a = e4m3, .b = e4m3}, 70, 3 * 128, [](auto& e) { e.rope(128, 64); });
  check_gemm({}, 70, 2 * 128, [](auto& e) { e.residual().rope(128, 64, true).column_sums(); });
}

TEST_F(EpilogueTest, ALinearAppliesRopeAtAnyHeadSize) {
  for (const auto& [size, pairs] : {std::pair{64, 32}, {96, 48}, {8, 1}}) {
    const Chain chain = [&](auto& e) { e.bias().rope(size, pairs); };
    check_linear({.a = f32, .b = f32, .activation = f32, .output = f32}, 21, 3 * size, chain);
    check_linear({.a = e4m3, .b = e4m3, .output = e4m3}, 21, 3 * size, chain);
  }
}

TEST_F(EpilogueTest, RopeIsAccurateAtLongPositions) {
  const Context& c = context();
  const std::vector<float> positions = {0, 8191, 131071, 399999};
  const Tensor x = make_tensor(c, f32, {4, 2}, {1, 0, 1, 0, 1, 0, 1, 0});
  cast(c, x,
       steps::rope({make_tensor(c, f32, {1}, {1})}, make_tensor(c, f32, {4}, positions), 1, 2),
       into(x));
  const std::vector<float> rotated = c.read_floats(x);
  for (std::size_t i = 0; i < positions.size(); ++i) {
    EXPECT_NEAR(rotated[2 * i], std::cos(double{positions[i]}), 2e-5);
    EXPECT_NEAR(rotated[2 * i + 1], std::sin(double{positions[i]}), 2e-5);
  }
}

TEST_F(EpilogueTest, PositionsRestartInEachSequence) {
  const Context& c = context();
  const auto positions = [&](Sequences sequences) {
    return c.read_floats(token_positions(c, sequences));
  };
  const Tensor starts = make_integers(c, {5}, {0, 1, 1, 4, 6});
  EXPECT_EQ(positions({2, 3}), (std::vector<float>{0, 1, 2, 0, 1, 2}));
  EXPECT_EQ(positions({2, 3, true}), (std::vector<float>{0, 0, 1, 1, 2, 2}));
  EXPECT_EQ(positions(Sequences::packed(6, starts)), (std::vector<float>{0, 0, 1, 2, 0, 1}));
}

TEST_F(EpilogueTest, AUsersStepMayTakePairs) {
  const Context& c = context();
  const ops::Step butterfly({.name = "butterfly",
                             .inputs = {{"weight", ops::SideOperand::Kind::per_pair}},
                             .takes = 2,
                             .gives = 2,
                             .pairs = {.period = 5, .distance = 2}},
                            [](const ops::Tiles& x, const ops::StepSite& site) {
                              return ops::Tiles{x[0] + x[1], (x[0] - x[1]) * site.input("weight")};
                            });
  const EpilogueSteps step(butterfly, {make_tensor(c, f32, {2}, {1, 10})});
  const Tensor x = make_tensor(c, f32, {1, 5}, {1, 2, 4, 8, 16});
  cast(c, x, step, into(x));
  EXPECT_EQ(c.read_floats(x), (std::vector<float>{5, 10, -3, -60, 16}));
  const Tensor ragged = c.zeros(f32, {1, 7});
  EXPECT_REJECTS(cast(c, ragged, step, into(ragged)), "each 5, which does not divide 7");
  EXPECT_REJECTS(step | steps::activation(Activation::silu().gated()), "in another way");
}

TEST_F(EpilogueTest, TheShorthandRunsBeforeTheOtherSteps) {
  const Context& c = context();
  const Tensor one = make_tensor(c, f32, {1, 1}, {1}), y = c.empty(f32, {1, 1});
  linear_forward(c, {make_tensor(c, f32, {1, 1}, {9})}, {.data = one},
                 {.bias = one[0], .gelu = true, .residual = one, .steps = steps::scale(-2)},
                 into(y));
  EXPECT_FLOAT_EQ(c.read_floats(y)[0], -22);
}

TEST_F(EpilogueTest, StepsOfOneNameDoNotShareAKernel) {
  const Context& c = context();
  const Tensor x = make_tensor(c, f32, {1, 1}, {3}), y = c.empty(f32, {1, 1});
  for (const float factor : {2, 5, 2}) {
    const ops::Step step({.name = "times"},
                         [factor](ir::Value v, const ops::StepSite&) { return v * factor; });
    linear_forward(c, {x}, {.data = x}, EpilogueSteps(step), into(y));
    EXPECT_EQ(c.read_floats(y)[0], 9 * factor);
  }
}

TEST_F(EpilogueTest, ActivationsAreEqualOnlyIfBothFunctionsAre) {
  const Activation::Function twice = [](ir::Value x) { return x * 2.0F; };
  const Activation::Function square = [](ir::Value x) { return x * x; };
  EXPECT_EQ(Activation("f", square, twice), Activation("f", square, twice));
  EXPECT_NE(Activation("f", square, twice), Activation("f", square, square));
  EXPECT_NE(Activation("relu", square, twice), Activation::relu());
  EXPECT_NE(Activation::silu(), Activation::silu().gated());
}

TEST_F(EpilogueTest, FlagsAndListsNameTheSameProblem) {
  const auto name = [](const char* op, const autotune::FieldSettings& settings) {
    return autotune::make_problem(op, settings).name();
  };
  EXPECT_EQ(
      name("gemm", {{"epilogue", "bias+keep_gelu_tanh_derivative+gelu_tanh"}, {"output", "e4m3"}}),
      "gemm bias=true keep_preactivation=true gelu=true output=e4m3 as_derivative=true");
  EXPECT_EQ(name("gemm", {{"epilogue", "relu"}, {"bias", "true"}}), "gemm epilogue=bias+relu");
  EXPECT_EQ(name("cast", {{"epilogue", "gated_silu"}}), "cast swiglu=true");
  EXPECT_EQ(
      autotune::make_problem("gemm", {{"residual", "true"}}).as<ops::GemmProblem>()->epilogue.id(),
      ops::built_in::residual().id());
  EXPECT_EQ(name("cast", {{"epilogue", "inverse_rope_128_48"}}),
            "cast epilogue=inverse_rope_128_48");
  EXPECT_EQ(name("gemm", {{"epilogue", "rope_64_32"}}), "gemm epilogue=rope_64");
  EXPECT_REJECTS(name("gemm", {{"epilogue", "rope_64_33"}}), "33 pairs in a head of 64");
  EXPECT_REJECTS(name("gemm", {{"epilogue", "bias+rellu"}}), "did you mean 'relu'?");
  EXPECT_REJECTS(name("gemm", {{"epilogue", "gated_relu+gated_relu"}}), "takes rows of 2 parts");
}

TEST_F(EpilogueTest, RejectsAStepThatBreaksItsDeclaration) {
  const ops::Step::Map reads = [](ir::Value x, const ops::StepSite& site) {
    return x + site.input("shift");
  };
  const ops::Step::Map narrows = [](ir::Value x, const ops::StepSite&) { return ir::sum(x, 1); };
  EXPECT_REJECTS(ops::Step({.name = "s"}, reads), "declares no input 'shift'");
  EXPECT_REJECTS(ops::Step({.name = "s", .inputs = {{"shift"}}, .outputs = {{"copy"}}}, reads),
                 "does not write all of 'copy'");
  EXPECT_REJECTS(ops::Step({.name = "s", .inputs = {{"shift"}}, .gives = 2}, reads),
                 "must give 2 tiles");
  EXPECT_REJECTS(ops::Step({.name = "s"}, narrows), "of the shape that it takes");
}

TEST_F(EpilogueTest, RejectsOperandsThatDoNotFit) {
  const Context& c = context();
  const Tensor x = c.zeros(f32, {4, 5});
  const auto run = [&](const EpilogueSteps& steps) { cast(c, x, steps, into(x)); };
  EXPECT_REJECTS(run(steps::bias(c.zeros(f32, {4}))), "has 4 elements, but needs 5");
  EXPECT_REJECTS(run(steps::residual(c.zeros(f32, {3, 5}))), "is 3 by 5, but must be 4 by 5");
  EXPECT_REJECTS(run(steps::residual(x) | steps::residual(c.zeros(bf16, {4, 5}))), "holds bf16");
  EXPECT_REJECTS(run(steps::activation(Activation::silu().gated())), "2 equal parts");
  EXPECT_REJECTS(run(EpilogueSteps(ops::built_in::scale(), {x})), "must be a number");
  EXPECT_REJECTS(EpilogueSteps(ops::built_in::bias(), {}), "takes 1 operands, not 0");
  EXPECT_REJECTS(steps::soft_cap(-1), "positive");
}

}  // namespace
}  // namespace octile
