#include "octile/ops/qk_norm.h"

#include <cmath>

#include "tests/support/op_fixture.h"

namespace octile {
namespace {

using QkNormTest = OpTest;

TEST_F(QkNormTest, NormalisesEachGroupInPlace) {
  constexpr double kLargeEpsilon = 0.25;
  constexpr int kRows = 37, kValues = 8;
  for (const ops::QkNormShape& shape :
       {ops::QkNormShape{48, 24, 24}, {256, 128, 128}, {512, 256, 256}, {1056, 96, 0}}) {
    const int columns = shape.query_columns + shape.key_columns, pitch = columns + kValues;
    const std::vector<float> x = representable_floats(bf16, kRows * pitch, 1);
    const std::vector<float> d_y = representable_floats(bf16, kRows * pitch, 2);
    const std::vector<float> q_gain =
        random_floats(shape.group != 0 ? shape.group : shape.query_columns, 3);
    const std::vector<float> k_gain =
        random_floats(shape.group != 0 ? shape.group : shape.key_columns, 4);

    // The values, which follow the keys, must stay as they are.
    std::vector<double> y(x.begin(), x.end()), d_x(d_y.begin(), d_y.end());
    std::vector<double> d_q_gain(q_gain.size()), d_k_gain(k_gain.size());
    for (int row = 0; row < kRows; ++row) {
      for (int column = 0; column < columns;) {
        const bool is_query = column < shape.query_columns;
        const std::vector<float>& gain = is_query ? q_gain : k_gain;
        const int at = row * pitch + column, width = static_cast<int>(gain.size());
        double square = kLargeEpsilon, along = 0;
        for (int i = 0; i < width; ++i) square += 1.0 * x[at + i] * x[at + i] / width;
        for (int i = 0; i < width; ++i) along += 1.0 * d_y[at + i] * gain[i] * x[at + i] / width;
        for (int i = 0; i < width; ++i) {
          y[at + i] = x[at + i] / std::sqrt(square) * gain[i];
          d_x[at + i] = (d_y[at + i] * gain[i] - along * x[at + i] / square) / std::sqrt(square);
          (is_query ? d_q_gain : d_k_gain)[i] += d_y[at + i] * x[at + i] / std::sqrt(square);
        }
        column += width;
      }
    }

    const auto run = [&](const Context& c, const ops::Plan& plan) -> Results {
      const Tensor qkv = make_tensor(c, bf16, {kRows, pitch}, x);
      const Tensor d_qkv = make_tensor(c, bf16, {kRows, pitch}, d_y);
      const Tensor q_sums = c.zeros(f32, {std::ssize(q_gain)}),
                   k_sums = c.zeros(f32, {std::ssize(k_gain)});
      c.run(plan, {{"qk", qkv.slice(1, 0, columns)},
                   {"input", qkv.slice(1, 0, columns)},
                   {"d_qk", d_qkv.slice(1, 0, columns)},
                   {"q_gain", make_tensor(c, f32, {std::ssize(q_gain)}, q_gain)},
                   {"k_gain", make_tensor(c, f32, {std::ssize(k_gain)}, k_gain)},
                   {"epsilon", kLargeEpsilon},
                   {"d_q_gain", q_sums},
                   {"d_k_gain", k_sums}});
      if (plan.workspaces.empty()) return {c.read_floats(qkv)};
      return {c.read_floats(d_qkv), c.read_floats(q_sums), c.read_floats(k_sums)};
    };
    expect_results(ops::QkNormForward{shape}, {{"qk", y, rounding_error(bf16)}}, run);
    expect_results(ops::QkNormBackward{shape},
                   {{"d_qk", d_x, rounding_error(bf16)},
                    {"d_q_gain", d_q_gain, 1e-5},
                    {"d_k_gain", d_k_gain, 1e-5}},
                   run);
  }
}

}  // namespace
}  // namespace octile
