#include <cmath>
#include <numbers>

#include "octile/ops/activation_ops.h"
#include "octile/ops/cross_entropy.h"
#include "octile/ops/embedding.h"
#include "octile/runtime/functional/elementwise.h"
#include "octile/runtime/functional/operands.h"
#include "tests/ops/fp8_fixture.h"

namespace octile {
namespace {

using EmbeddingTest = OpTest;
using GeluTest = OpTest;
using CrossEntropyTest = OpTest;

// Includes the first and the last id.
std::vector<std::int32_t> scattered_ids(int count, int vocabulary) {
  std::vector<std::int32_t> ids(count);
  for (int i = 0; i < count; ++i) ids[i] = (vocabulary - 1 + i * i * 7919) % vocabulary;
  if (count > 1) ids[1] = 0;
  return ids;
}

// A view whose rows are not aligned, like the targets in a batch.
Tensor unaligned(const Context& c, int batch, int length, const std::vector<std::int32_t>& ids) {
  std::vector<std::int32_t> wider(batch * (length + 1));
  for (int i = 0; i < batch * length; ++i) wider[i + i / length + 1] = ids[i];
  return make_integers(c, {batch, length + 1}, wider).slice(1, 1, length);
}

TEST_F(EmbeddingTest, ForwardAndBackward) {
  constexpr int kVocabulary = 23, kPositions = 80;
  for (const auto& [batch, length, width] : {std::array{1, 1, 8}, {3, 9, 13}, {2, 70, 776}}) {
    const std::vector<std::int32_t> ids = scattered_ids(batch * length, kVocabulary);
    const std::vector<float> token_table = random_floats(kVocabulary * width, 1);
    const std::vector<float> position_table = random_floats(kPositions * width, 2);
    const std::vector<float> d_y = representable_floats(bf16, ids.size() * width, 3);
    std::vector<double> y(d_y.size());
    // The backward pass adds to the tables themselves.
    std::vector<double> d_tokens(token_table.begin(), token_table.end());
    std::vector<double> d_positions(position_table.begin(), position_table.end());
    for (std::size_t i = 0; i < y.size(); ++i) {
      const std::size_t token = ids[i / width] * width + i % width;
      const std::size_t position = i % (length * width);
      y[i] = 1.0 * token_table[token] + position_table[position];
      d_tokens[token] += d_y[i];
      d_positions[position] += d_y[i];
    }

    const auto run = [&](const Context& c, const ops::Plan& plan) -> Results {
      const Tensor tokens = unaligned(c, batch, length, ids);
      const Tensor by_token = make_tensor(c, f32, {kVocabulary, width}, token_table);
      const Tensor by_position = make_tensor(c, f32, {kPositions, width}, position_table);
      const Tensor rows = make_tensor(c, bf16, {batch, length, width}, d_y);
      c.run(plan, {{"tokens", tokens},
                   {"token_table", by_token},
                   {"position_table", by_position},
                   {"y", rows},
                   {"d_y", rows},
                   {"d_token_table", by_token},
                   {"d_position_table", by_position}});
      return {c.read_floats(rows), c.read_floats(by_token), c.read_floats(by_position)};
    };
    expect_results(ops::EmbeddingForward{{width, bf16}},
                   {{"y", y, rounding_error(bf16)},
                    {"token table", {token_table.begin(), token_table.end()}},
                    {"position table", {position_table.begin(), position_table.end()}}},
                   run);
    for (const bool deterministic : {false, true}) {
      expect_results(ops::EmbeddingBackward{{width, bf16}, deterministic},
                     {{"d_y", {d_y.begin(), d_y.end()}},
                      {"token table", d_tokens, 1e-6},
                      {"position table", d_positions, 1e-6}},
                     run);
    }
  }
}

double exact_gelu(double x) {
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

TEST_F(GeluTest, ForwardAndBackward) {
  constexpr double kStep = 1e-6;
  for (const DType element : {f32, bf16}) {
    // A GPU's tanh has eleven good bits.
    const double tolerance = std::max(rounding_error(element), on_gpu() ? 1e-3 : 0);
    for (const auto& [rows, columns] : {std::pair{1, 8}, {9, 13}, {70, 1001}}) {
      const std::vector<float> x = representable_floats(element, rows * columns, 1, 2);
      const std::vector<float> d_y = representable_floats(element, rows * columns, 2);
      std::vector<double> y(x.size()), d_x(x.size());
      for (std::size_t i = 0; i < x.size(); ++i) {
        y[i] = exact_gelu(x[i]);
        d_x[i] = d_y[i] * (exact_gelu(x[i] + kStep) - exact_gelu(x[i] - kStep)) / (2 * kStep);
      }

      const auto run = [&](const Context& c, const ops::Plan& plan) -> Results {
        const Tensor in = make_tensor(c, element, {rows, columns}, x);
        const Tensor gradient = make_tensor(c, element, {rows, columns}, d_y);
        const Tensor out = c.empty(element, {rows, columns});
        c.run(plan, {{"x", in}, {"d_y", gradient}, {"y", out}, {"d_x", out}});
        return {c.read_floats(out)};
      };
      expect_results(ops::GeluForward{{columns, element}}, {{"y", y, tolerance}}, run);
      expect_results(ops::GeluBackward{{columns, element}}, {{"d_x", d_x, tolerance}}, run);

      const Tensor in = make_tensor(context(), element, {rows, columns}, x);
      const Tensor gradient = make_tensor(context(), element, {rows, columns}, d_y);
      const Tensor out = context().empty(element, {columns, rows});
      const ops::Activation gelu = ops::Activation::gelu_tanh();
      activate(context(), gelu, in, {{.transposed = out}});
      EXPECT_LE(relative_error(context().read_floats(out), transposed(y, columns)), tolerance);
      EXPECT_LE(relative_error(
                    context().read_floats(activation_backward(context(), gelu, gradient, in)), d_x),
                tolerance);
    }
  }
}

TEST_F(CrossEntropyTest, LossAndGradient) {
  constexpr float kWeight = 0.125F, kEarlierLoss = 3, kScale = 1000;
  constexpr int kFirst = 3, kLength = 7;
  for (const auto& [element, gradient, output] :
       {std::tuple{f32, true, f32}, {bf16, true, f32}, {bf16, false, f32}, {bf16, true, e5m2}}) {
    for (const auto& [rows, classes] :
         {std::pair{1, 5}, {77, 96}, {9, 256}, {5, 1001}, {4, 4096}, {3, 50257}, {2, 151936}}) {
      const int batch = (kFirst + rows) / kLength + 1;
      const std::vector<std::int32_t> ids = scattered_ids(batch * kLength, classes);
      // Wide enough that an unshifted exponential would overflow.
      std::vector<float> logits = representable_floats(element, rows * classes, 1, 3);
      logits.back() = 128;

      double loss = kEarlierLoss;
      std::vector<double> after(logits.begin(), logits.end());
      for (int row = 0; row < rows; ++row) {
        const float* x = &logits[row * classes];
        double total = 0;
        for (int i = 0; i < classes; ++i) total += std::exp(1.0 * x[i]);
        loss += kWeight * (std::log(total) - x[ids[kFirst + row]]);
        for (int i = 0; gradient && i < classes; ++i) {
          const int is_target = i == ids[kFirst + row] ? 1 : 0;
          after[row * classes + i] = kWeight * (std::exp(1.0 * x[i]) / total - is_target);
        }
      }

      const bool to_fp8 = is_fp8(output);
      const double amax = to_fp8 ? largest_magnitude(after) : 0;
      if (to_fp8) {
        for (double& value : after) value = round_to_fp8(output, value * kScale);
      }

      expect_results(ops::CrossEntropy{rows, classes, element, gradient, output},
                     {{"loss", {loss}, 1e-5},
                      {"logits", after, rounding_error(element)},
                      {"amax", {amax}, 1e-5}},
                     [&](const Context& c, const ops::Plan& plan) -> Results {
                       const Tensor x = make_tensor(c, element, {rows, classes}, logits);
                       const Tensor targets = unaligned(c, batch, kLength, ids);
                       const Tensor total = make_tensor(c, f32, {1}, {kEarlierLoss});
                       const Destination y = make_destination(c, output, rows, classes, kScale);
                       c.run(plan, with_output({{"logits", x},
                                                {"targets", targets},
                                                {"first", kFirst},
                                                {"weight", kWeight},
                                                {"loss", total}},
                                               y));
                       return {c.read_floats(total), c.read_floats(to_fp8 ? y.tensor.data : x),
                               c.read_floats(y.cast.amax)};
                     });
    }
  }
}

}  // namespace
}  // namespace octile
