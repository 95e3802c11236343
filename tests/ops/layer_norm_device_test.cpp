#include "octile/ops/layer_norm.h"

#include "octile/runtime/functional/norm.h"
#include "octile/runtime/functional/operands.h"
#include "tests/ops/fp8_fixture.h"

namespace octile {
namespace {

using LayerNormOpTest = OpTest;

constexpr double kEpsilon = 1e-5;
// The tallest gives each program of a large GPU several tiles.
constexpr std::pair<int, int> kShapes[] = {{1, 8},     {9, 13},    {67, 768},
                                           {35, 1001}, {18, 2048}, {20011, 24}};

struct Reference {
  Reference(DType element, int rows, int width)
      : x(representable_floats(element, rows * width, 1)),
        d_y(representable_floats(element, rows * width, 2)),
        d_residual(representable_floats(element, rows * width, 3)),
        gain(random_floats(width, 4)),
        bias(random_floats(width, 5)),
        d_gain(gain.begin(), gain.end()),
        d_bias(bias.begin(), bias.end()) {
    for (int row = 0; row < rows; ++row) add_row(row * width, width);
  }

  void add_row(int at, int width) {
    double sum = 0, squares = 0;
    for (int i = 0; i < width; ++i) sum += x[at + i];
    const double centre = sum / width;
    for (int i = 0; i < width; ++i) squares += (x[at + i] - centre) * (x[at + i] - centre);
    const double variance = squares / width + kEpsilon;
    const double deviation = std::sqrt(variance);
    mean.push_back(centre);
    inverse_deviation.push_back(1 / deviation);

    double d_centre = 0, d_variance = 0;
    for (int i = 0; i < width; ++i) {
      const double offset = x[at + i] - centre;
      y.push_back(offset / deviation * gain[i] + bias[i]);
      d_gain[i] += d_y[at + i] * offset / deviation;
      d_bias[i] += d_y[at + i];
      d_centre -= 1.0 * d_y[at + i] * gain[i] / deviation;
      d_variance -= 0.5 * d_y[at + i] * gain[i] * offset / (variance * deviation);
    }
    for (int i = 0; i < width; ++i) {
      d_x.push_back(1.0 * d_y[at + i] * gain[i] / deviation + d_centre / width +
                    d_variance * 2 * (x[at + i] - centre) / width + d_residual[at + i]);
    }
  }

  std::vector<float> x, d_y, d_residual, gain, bias;
  std::vector<double> y, mean, inverse_deviation, d_x;
  std::vector<double> d_gain, d_bias;  // start at the gain and the bias, to show that they add
};

TEST_F(LayerNormOpTest, Forward) {
  constexpr float kScale = 16;
  for (const auto& [element, output] : {std::pair{f32, f32}, {bf16, bf16}, {bf16, e4m3}}) {
    for (const auto& [rows, width] : kShapes) {
      const Reference r(element, rows, width);
      Expectation y{"y", r.y, rounding_error(output)};
      if (output == e4m3) {
        for (double& value : y.values) value = round_to_fp8(e4m3, value * kScale);
      }
      const double amax = output == e4m3 ? largest_magnitude(r.y) : 0;
      expect_results(ops::LayerNormForward{rows, width, element, output},
                     {y,
                      {"mean", r.mean, 1e-5},
                      {"inverse deviation", r.inverse_deviation, 1e-5},
                      {"amax", {amax}, 1e-5}},
                     [&](const Context& c, const ops::Plan& plan) -> Results {
                       const Tensor x = make_tensor(c, element, {rows, width}, r.x);
                       const Tensor gain = make_tensor(c, f32, {width}, r.gain);
                       const Tensor bias = make_tensor(c, f32, {width}, r.bias);
                       const RowStatistics kept{c.empty(f32, {rows}), c.empty(f32, {rows})};
                       const Destination out = make_destination(c, output, rows, width, kScale);
                       c.run(plan, with_output({{"x", x},
                                                {"gain", gain},
                                                {"bias", bias},
                                                {"epsilon", kEpsilon},
                                                {"mean", kept.mean},
                                                {"inverse_deviation", kept.inverse_deviation}},
                                               out));
                       return {c.read_floats(out.tensor.data), c.read_floats(kept.mean),
                               c.read_floats(kept.inverse_deviation), c.read_floats(out.cast.amax)};
                     });
    }
  }
}

TEST_F(LayerNormOpTest, GivenItsStatisticsWritesEitherOrientation) {
  constexpr float kScale = 16;
  for (const auto& [rows, width] : kShapes) {
    const Reference r(bf16, rows, width);
    Expectation y{"y_transposed", transposed(r.y, width), rounding_error(e4m3)};
    for (double& value : y.values) value = round_to_fp8(e4m3, value * kScale);
    expect_results(ops::Normalize{{rows, width, bf16, e4m3, false, {}, false, true}}, {y},
                   [&](const Context& c, const ops::Plan& plan) -> Results {
                     const auto per_row = [&](const std::vector<double>& values) {
                       return make_tensor(c, f32, {rows}, {values.begin(), values.end()});
                     };
                     Destination out = make_destination(c, e4m3, rows, width, kScale);
                     out.tensor.data = {};
                     c.run(plan, with_output({{"x", make_tensor(c, bf16, {rows, width}, r.x)},
                                              {"gain", make_tensor(c, f32, {width}, r.gain)},
                                              {"bias", make_tensor(c, f32, {width}, r.bias)},
                                              {"mean", per_row(r.mean)},
                                              {"inverse_deviation", per_row(r.inverse_deviation)}},
                                             out));
                     return {c.read_floats(out.tensor.transposed)};
                   });
  }
}

TEST_F(LayerNormOpTest, RowsPastTheEndStayOutOfTheAmax) {
  if (!target().has_fp8()) GTEST_SKIP() << "this path has no FP8";
  const Context& c = context();
  const Destination y = make_destination(c, e4m3, 1, 2, 1);
  layer_norm(c, make_tensor(c, f32, {1, 2}, {-1, 1}), make_tensor(c, f32, {2}, {4, 4}),
             make_tensor(c, f32, {2}, {5, -5}), 0, y);
  EXPECT_NEAR(c.read_floats(y.cast.amax)[0], 1, 1e-5);
}

TEST_F(LayerNormOpTest, Backward) {
  for (const DType element : {f32, bf16}) {
    for (const auto& [rows, width] : kShapes) {
      const Reference r(element, rows, width);
      expect_results(
          ops::LayerNormBackward{rows, width, element, true},
          {{"d_x", r.d_x, rounding_error(element)},
           {"d_gain", r.d_gain, 1e-5},
           {"d_bias", r.d_bias, 1e-5}},
          [&](const Context& c, const ops::Plan& plan) -> Results {
            const Tensor x = make_tensor(c, element, {rows, width}, r.x);
            const Tensor d_y = make_tensor(c, element, {rows, width}, r.d_y);
            const Tensor d_residual = make_tensor(c, element, {rows, width}, r.d_residual);
            const Tensor gain = make_tensor(c, f32, {width}, r.gain);
            const Tensor mean = make_tensor(c, f32, {rows}, {r.mean.begin(), r.mean.end()});
            const Tensor inverse_deviation = make_tensor(
                c, f32, {rows}, {r.inverse_deviation.begin(), r.inverse_deviation.end()});
            const Tensor d_x = c.empty(element, {rows, width});
            const Tensor d_gain = make_tensor(c, f32, {width}, r.gain);
            const Tensor d_bias = make_tensor(c, f32, {width}, r.bias);
            c.run(plan, {{"x", x},
                         {"d_y", d_y},
                         {"d_residual", d_residual},
                         {"gain", gain},
                         {"mean", mean},
                         {"inverse_deviation", inverse_deviation},
                         {"d_x", d_x},
                         {"d_gain", d_gain},
                         {"d_bias", d_bias}});
            return {c.read_floats(d_x), c.read_floats(d_gain), c.read_floats(d_bias)};
          });
    }
  }
}

}  // namespace
}  // namespace octile
