#include <gmock/gmock.h>

#include <limits>
#include <numeric>

#include "octile/ops/adamw.h"
#include "octile/ops/gradient_norm.h"
#include "octile/runtime/functional/operands.h"
#include "octile/runtime/functional/random.h"
#include "octile/runtime/functional/reductions.h"
#include "tests/ops/fp8_fixture.h"

namespace octile {
namespace {

using ::testing::ElementsAre;

using OptimizerOpTest = OpTest;

TEST_F(OptimizerOpTest, SumsTheSquaresOfManyMatrices) {
  std::vector<QuantizedTensor> matrices;
  double expected = 0;
  for (int i = 0; i < 15; ++i) {
    const DType element = i % 3 == 1 && target().has_fp8() ? e4m3 : f32;
    const float unit = element == f32 ? 1 : 0.25F * i;
    matrices.push_back({.data = random_tensor(context(), element, {1 + 27 * i, 1001 - 67 * i}, i),
                        .inverse_scale = make_tensor(context(), f32, {1}, {unit})});
    for (const double x : context().read_floats(matrices.back().data))
      expected += x * x * unit * unit;
  }
  double actual = 0;
  for (const float part : context().read_floats(partial_sums_of_squares(context(), matrices))) {
    actual += part;
  }
  EXPECT_NEAR(actual / expected, 1, 1e-6);
}

TEST_F(OptimizerOpTest, ClipsOrSkips) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  struct Case {
    float square, limit;
    int flag;
    float factor;
    int skip;
  };
  for (const Case& test : {Case{16, 10, 0, 1, 0},
                           {16, 2, 0, 0.4F, 0},
                           {16, 0, 0, 1, 0},
                           {16, 2, 1, 0, 1},
                           {kInfinity, 2, 0, 0, 1},
                           {std::nanf(""), 2, 0, 0, 1}}) {
    for_each_plan(ops::GradientClip{}, [&](const Context& c, const ops::Plan& plan) {
      const Tensor partials = make_tensor(c, f32, {2, 3}, {1, 0, 3, 5, 0, test.square});
      const Tensor flag = make_integers(c, {1}, {test.flag});
      const Tensor counts = make_integers(c, {2}, {10, 20});
      const Tensor norm = c.empty(f32, {1}), factor = c.empty(f32, {1}), skip = c.empty(i32, {1});
      c.run(plan, {{"partials", partials},
                   {"limit", test.limit},
                   {"non_finite", flag},
                   {"norm", norm},
                   {"factor", factor},
                   {"skip", skip},
                   {"counts", counts}});
      EXPECT_THAT(c.read_integers(skip), ElementsAre(test.skip));
      EXPECT_THAT(c.read_integers(counts), ElementsAre(11 - test.skip, 20 + test.skip));
      EXPECT_THAT(c.read_integers(flag), ElementsAre(0));
      if (test.skip != 0) return;
      EXPECT_NEAR(c.read_floats(norm)[0], 5, 1e-5);
      EXPECT_NEAR(c.read_floats(factor)[0], test.factor, 1e-6);
    });
  }
}

double round_to_bf16(double x) {
  int exponent = 0;
  const double fraction = std::frexp(x, &exponent);
  return std::ldexp(std::nearbyint(fraction * 256), exponent - 8);
}

TEST_F(OptimizerOpTest, AdamWUpdatesTheWeightsAndTheirCopy) {
  constexpr double kRate = 0.25, kBeta1 = 0.875, kBeta2 = 0.9375, kEpsilon = 1e-3, kDecay = 0.125;
  constexpr double kFactor = 0.5, kScale = 32;
  constexpr int kStep = 3;
  for (const auto& [copy, skip] : {std::pair{f32, 0}, {bf16, 0}, {e4m3, 0}, {e4m3, 1}}) {
    for (const auto& [rows, columns] : {std::pair{1, 8}, {9, 13}, {130, 1001}}) {
      const int size = rows * columns;
      const std::vector<float> w = random_floats(size, 1), g = random_floats(size, 2);
      const std::vector<float> m = random_floats(size, 3);
      std::vector<float> v = random_floats(size, 4);
      for (float& value : v) value *= value;

      std::vector<double> new_w(w.begin(), w.end()), new_m(m.begin(), m.end());
      std::vector<double> new_v(v.begin(), v.end());
      for (int i = 0; skip == 0 && i < size; ++i) {
        new_m[i] = kBeta1 * m[i] + (1 - kBeta1) * kFactor * g[i];
        new_v[i] = kBeta2 * v[i] + (1 - kBeta2) * std::pow(kFactor * g[i], 2);
        const double direction = new_m[i] / (1 - std::pow(kBeta1, kStep)) /
                                 (std::sqrt(new_v[i] / (1 - std::pow(kBeta2, kStep))) + kEpsilon);
        new_w[i] -= kRate * (direction + kDecay * w[i]);
      }
      const double tolerance = skip == 0 ? 1e-5 : 0;
      std::vector<Expectation> expected = {
          {"weight", new_w, tolerance}, {"first", new_m, tolerance}, {"second", new_v, tolerance}};
      if (copy == bf16) expected.push_back({"copy", new_w, rounding_error(bf16)});
      if (copy == e4m3) {
        std::vector<double> rounded = new_w;
        for (double& value : rounded) value = round_to_bf16(value);
        const double amax = largest_magnitude(rounded);
        for (double& value : rounded) value = round_to_fp8(e4m3, value * kScale);
        expected.insert(expected.end(), {{"copy", rounded, 2e-3},
                                         {"transposed", transposed(rounded, columns), 2e-3},
                                         {"amax", {amax}, 1e-5}});
      }

      expect_results(ops::AdamWUpdate{rows, columns, copy, copy == e4m3}, expected,
                     [&](const Context& c, const ops::Plan& plan) {
                       const auto matrix = [&](const auto& x) {
                         return make_tensor(c, f32, {rows, columns}, x);
                       };
                       const Tensor weight = matrix(w), gradient = matrix(g), first = matrix(m),
                                    second = matrix(v);
                       const Tensor rate = make_tensor(c, f32, {1}, {kRate});
                       const Tensor factor = make_tensor(c, f32, {1}, {kFactor});
                       const Tensor skips = make_integers(c, {1}, {skip});
                       const Tensor counts = make_integers(c, {2}, {kStep, 7});
                       const Destination y = make_destination(c, copy, rows, columns, kScale);
                       c.run(plan, with_output({{"weight", weight},
                                                {"gradient", gradient},
                                                {"first_moment", first},
                                                {"second_moment", second},
                                                {"learning_rate", rate},
                                                {"factor", factor},
                                                {"skip", skips},
                                                {"counts", counts},
                                                {"beta1", kBeta1},
                                                {"beta2", kBeta2},
                                                {"epsilon", kEpsilon},
                                                {"weight_decay", kDecay}},
                                               y));
                       Results results;
                       for (const Tensor& result : {weight, first, second, y.tensor.data,
                                                    y.tensor.transposed, y.cast.amax}) {
                         if (results.size() < expected.size())
                           results.push_back(c.read_floats(result));
                       }
                       return results;
                     });
    }
  }
}

// Each step moves a weight and a second moment by a fraction of their spacing.
TEST_F(OptimizerOpTest, LeanAdamWKeepsSmallChangesOnAverage) {
  constexpr int kRows = 33, kColumns = 200, kSteps = 40, kEarlierSteps = 100000;
  constexpr double kRate = 2e-4, kBeta1 = 0.9, kBeta2 = 0.999, kGradient = 1e-6, kRoot = 0x1p-20;
  double weight = 1.5, first = kRoot, second = kRoot * kRoot;
  for (int step = 0; step < kSteps; ++step) {
    first = kBeta1 * first + (1 - kBeta1) * 1.5 * kGradient;
    second = kBeta2 * second + (1 - kBeta2) * std::pow(1.5 * kGradient, 2);
    weight -= kRate * first / std::sqrt(second);
  }

  for_each_plan(ops::AdamWUpdate{kRows, kColumns, e4m3, true, true, e4m3},
                [&](const Context& c, const ops::Plan& plan) {
                  const auto filled = [&](DType element, float value) {
                    return make_tensor(c, element, {kRows, kColumns},
                                       std::vector(kRows * kColumns, value));
                  };
                  const Tensor w = filled(f16, 1.5), g = filled(e4m3, 4);
                  const Tensor unit = make_tensor(c, f32, {1}, {kGradient / 4});
                  const Tensor m = filled(e4m3, 16), v = filled(bf16, kRoot * kRoot);
                  const Tensor rate = make_tensor(c, f32, {1}, {kRate}),
                               factor = make_tensor(c, f32, {1}, {1.5});
                  const Tensor skip = c.zeros(i32, {1});
                  const Destination y = make_destination(c, e4m3, kRows, kColumns, 1);
                  for (int step = 0; step < kSteps; ++step) {
                    const Tensor counts = make_integers(c, {2}, {kEarlierSteps + step, 0});
                    c.run(plan, with_output({{"weight", w},
                                             {"gradient", g},
                                             {"gradient_inverse_scale", unit},
                                             {"first_moment", m},
                                             {"second_moment", v},
                                             {"learning_rate", rate},
                                             {"factor", factor},
                                             {"skip", skip},
                                             {"counts", counts},
                                             {"beta1", kBeta1},
                                             {"beta2", kBeta2},
                                             {"epsilon", 1e-20},
                                             {"weight_decay", 0.0},
                                             {"seed", 3}},
                                            y));
                  }
                  const auto average = [&](const Tensor& x) {
                    const std::vector<float> values = c.read_floats(x);
                    return std::accumulate(values.begin(), values.end(), 0.0) / (kRows * kColumns);
                  };
                  EXPECT_NEAR((1.5 - average(w)) / (1.5 - weight), 1, 0.02);
                  EXPECT_NEAR(average(v) / second, 1, 0.002);
                  EXPECT_NEAR(average(m) / (16 * first / std::sqrt(second)), 1, 0.01);
                  EXPECT_EQ(average(y.tensor.transposed), 1.5);
                });
}

std::vector<float> draw(const Context& c, const std::vector<std::int64_t>& extents,
                        const NormalDraws& draws) {
  const Tensor y = c.empty(f32, extents);
  fill_random(c, y, draws);
  return c.read_floats(y);
}

TEST_F(OptimizerOpTest, RandomFillIsNormal) {
  const std::vector<float> values = draw(context(), {333, 1001}, {2, 3, 1});
  std::array<double, 5> moments{};
  for (const float value : values) {
    for (int power = 1; power <= 4; ++power) {
      moments[power] += std::pow((value - 2) / 3, power) / static_cast<double>(values.size());
    }
  }
  EXPECT_NEAR(moments[1], 0, 0.01);
  EXPECT_NEAR(moments[2], 1, 0.01);
  EXPECT_NEAR(moments[3], 0, 0.03);
  EXPECT_NEAR(moments[4], 3, 0.08);
}

TEST_F(OptimizerOpTest, RandomFillDependsOnSeedAndPositionAlone) {
  const std::vector<float> values = draw(context(), {30, 70}, {.seed = 5});
  EXPECT_LT(relative_error(values, draw(cpu_context(), {2100}, {.seed = 5})), 1e-4);
  EXPECT_EQ(draw(context(), {100}, {.seed = 5, .offset = 2000}),
            std::vector(values.begin() + 2000, values.end()));
  EXPECT_GT(relative_error(values, draw(context(), {30, 70}, {.seed = 6})), 1);
}

}  // namespace
}  // namespace octile
