#include "octile/runtime/tensor/functions.h"

#include <algorithm>

#include "octile/compiler/support/arithmetic.h"
#include "octile/compiler/support/error.h"
#include "octile/ops/cast.h"
#include "octile/ops/column_sums.h"
#include "octile/ops/cross_entropy.h"
#include "octile/ops/embedding.h"
#include "octile/ops/gelu.h"
#include "octile/ops/gradient_norm.h"
#include "octile/ops/layer_norm.h"
#include "octile/ops/random_fill.h"
#include "octile/ops/scales.h"
#include "octile/ops/swiglu.h"

namespace octile {
namespace {

int columns_of(const Tensor& matrix) {
  require(matrix.rank() == 2, "expected a matrix, but the tensor has {} axes", matrix.rank());
  return static_cast<int>(matrix.extent(1));
}

int row_bucket(const Tensor& matrix) { return ops::token_bucket(matrix.extent(0)); }

// Kernels mask what lies outside each tensor, so a mismatch would pass silently.
void require_rows(std::string_view name, const Tensor& tensor, std::int64_t rows) {
  require(tensor.extent(0) == rows, "{} has {} rows where {} are needed", name, tensor.extent(0),
          rows);
}

Tensor empty_like(const Context& context, const Tensor& matrix) {
  return context.empty(matrix.element(), {matrix.extent(0), matrix.extent(1)});
}

ops::Cast cast_problem(const Tensor& x, const Destination& y) {
  require(y.tensor.rows() == x.extent(0), "cannot cast {} rows into {}", x.extent(0),
          y.tensor.rows());
  return {.rows = row_bucket(x),
          .columns = columns_of(x),
          .input = x.element(),
          .output = y.tensor.element(),
          .transposed_copy = static_cast<bool>(y.tensor.transposed),
          .plain_copy = static_cast<bool>(y.tensor.data)};
}

// [batch * length, width] as [batch, length, width].
Tensor by_sequence(const Tensor& rows, const Tensor& tokens) {
  const std::int64_t length = tokens.extent(1);
  return rows.strided({tokens.extent(0), length, rows.extent(1)},
                      {length * rows.stride(0), rows.stride(0), 1});
}

}  // namespace

bool needs_fixed_order(const Context& context) {
  return context.device().settings().deterministic && !context.target().is_cpu();
}

std::vector<Named> with_output(std::vector<Named> arguments, const Destination& y) {
  arguments.insert(arguments.end(), {{"y", y.tensor.data},
                                     {"y_transposed", y.tensor.transposed},
                                     {"y_inverse_scale", y.tensor.inverse_scale},
                                     {"y_scale", y.cast.scale},
                                     {"y_amax", y.cast.amax},
                                     {"y_non_finite", y.cast.non_finite}});
  return arguments;
}

void cast(const Context& context, const Tensor& x, const Destination& y,
          const Tensor& column_sums) {
  ops::Cast problem = cast_problem(x, y);
  problem.column_sums = column_sums && !needs_fixed_order(context);
  context.run(problem, with_output({{"x", x}, {"column_sums", column_sums}}, y));
  if (column_sums && !problem.column_sums) add_column_sums(context, x, column_sums);
}

Tensor dequantize(const Context& context, const QuantizedTensor& x) {
  Tensor y = context.empty(f32, {x.rows(), x.columns()});
  ops::Cast problem = cast_problem(x.data, into(y));
  problem.dequantize = is_fp8(x.element());
  context.run(problem, {{"x", x.data}, {"x_inverse_scale", x.inverse_scale}, {"y", y}});
  return y;
}

void transpose(const Context& context, const Tensor& x, const Tensor& y) {
  require_rows("the matrix to transpose", x, columns_of(y));
  context.run(ops::TransposeMatrix{row_bucket(x), columns_of(x), x.element()},
              {{"x", x}, {"y", y}});
}

void add_column_sums(const Context& context, const Tensor& x, const Tensor& column_sums) {
  context.run(
      ops::ColumnSums{row_bucket(x), columns_of(x), x.element(), needs_fixed_order(context)},
      {{"x", x}, {"column_sums", column_sums}});
}

CurrentScale current_scale(const Context& context, const Tensor& x, DType format) {
  CurrentScale result{context.empty(f32, {1}), context.empty(f32, {1})};
  context.run(ops::Amax{x.element(), format},
              {{"x", x}, {"amax", result.amax}, {"scale", result.scale}});
  return result;
}

RowStatistics layer_norm(const Context& context, const Tensor& x, const Tensor& gain,
                         const Tensor& bias, float epsilon, Destination y) {
  if (!y.tensor.data)
    y.tensor.data = context.empty(y.tensor.element(), {y.tensor.rows(), y.tensor.columns()});
  require_rows("LayerNorm's result", y.tensor.data, x.extent(0));
  RowStatistics statistics{bias ? context.empty(f32, {x.extent(0)}) : Tensor(),
                           context.empty(f32, {x.extent(0)})};
  context.run(
      ops::LayerNormForward{row_bucket(x), columns_of(x), x.element(), y.tensor.element(), !bias},
      with_output({{"x", x},
                   {"gain", gain},
                   {"bias", bias},
                   {"epsilon", epsilon},
                   {"mean", statistics.mean},
                   {"inverse_deviation", statistics.inverse_deviation}},
                  y));
  // A program holds too few rows to write whole sectors of the other orientation.
  if (y.tensor.transposed) transpose(context, y.tensor.data, y.tensor.transposed);
  return statistics;
}

Tensor layer_norm_backward(const Context& context, const Tensor& d_y, const Tensor& x,
                           const Tensor& gain, const RowStatistics& statistics,
                           const LayerNormGradients& gradients, const Tensor& d_residual) {
  require_rows("LayerNorm's gradient", d_y, x.extent(0));
  if (d_residual) require_rows("the residual's gradient", d_residual, x.extent(0));
  Tensor d_x = empty_like(context, x);
  context.run(ops::LayerNormBackward{row_bucket(x), columns_of(x), x.element(),
                                     static_cast<bool>(d_residual), !statistics.mean},
              {{"d_y", d_y},
               {"x", x},
               {"gain", gain},
               {"mean", statistics.mean},
               {"inverse_deviation", statistics.inverse_deviation},
               {"d_residual", d_residual},
               {"d_x", d_x},
               {"d_gain", gradients.d_gain},
               {"d_bias", gradients.d_bias}});
  return d_x;
}

void require_within_context(std::int64_t length, std::int64_t positions) {
  require(length <= positions, "a sequence of {} tokens is longer than the model's {} positions",
          length, positions);
}

Tensor embed(const Context& context, const Tensor& tokens, const Tensor& token_table,
             const Tensor& position_table, DType element, const Tensor& first_position) {
  if (position_table) require_within_context(columns_of(tokens), position_table.extent(0));
  const int width = columns_of(token_table);
  Tensor y = context.empty(element, {tokens.size(), width});
  context.run(ops::EmbeddingForward{{width, element, static_cast<bool>(position_table)},
                                    token_table.element(),
                                    position_table && first_position},
              {{"tokens", tokens},
               {"token_table", token_table},
               {"position_table", position_table},
               {"first_position", first_position},
               {"y", by_sequence(y, tokens)}});
  return y;
}

void embed_backward(const Context& context, const Tensor& tokens, const Tensor& d_y,
                    const Tensor& d_token_table, const Tensor& d_position_table) {
  require_rows("the embedding's gradient", d_y, tokens.size());
  context.run(
      ops::EmbeddingBackward{{columns_of(d_y), d_y.element(), static_cast<bool>(d_position_table)},
                             needs_fixed_order(context)},
      {{"tokens", tokens},
       {"d_y", by_sequence(d_y, tokens)},
       {"d_token_table", d_token_table},
       {"d_position_table", d_position_table}});
}

void gelu(const Context& context, const Tensor& x, const Destination& y) {
  ops::Cast problem = cast_problem(x, y);
  problem.gelu = true;
  context.run(problem, with_output({{"x", x}}, y));
}

Tensor gelu_backward(const Context& context, const Tensor& d_y, const Tensor& x) {
  require_rows("GELU's gradient", d_y, x.extent(0));
  Tensor d_x = empty_like(context, x);
  context.run(ops::GeluBackward{{columns_of(x), x.element()}},
              {{"x", x}, {"d_y", d_y}, {"d_x", d_x}});
  return d_x;
}

void swiglu(const Context& context, const Tensor& x, const Destination& y) {
  ops::Cast problem = cast_problem(x, y);
  problem.columns /= 2;
  problem.swiglu = true;
  context.run(problem, with_output({{"x", x}}, y));
}

Tensor swiglu_backward(const Context& context, const Tensor& d_y, const Tensor& x) {
  require_rows("SwiGLU's gradient", d_y, x.extent(0));
  Tensor d_x = empty_like(context, x);
  context.run(ops::SwigluBackward{columns_of(d_y), x.element()},
              {{"x", x}, {"d_y", d_y}, {"d_x", d_x}});
  return d_x;
}

void add_cross_entropy(const Context& context, const Tensor& logits, const Tensor& targets,
                       const Tensor& loss, const LossOptions& options) {
  require(options.first + logits.extent(0) <= targets.size(),
          "{} rows of logits, from target {} on, need more than the {} targets", logits.extent(0),
          options.first, targets.size());
  const QuantizedTensor& gradient = options.gradient.tensor;
  const bool to_fp8 = gradient.data && is_fp8(gradient.element());
  require(to_fp8 || !gradient.data || gradient.data.data() == logits.data(),
          "the logits' gradient must be FP8, or take their place");
  context.run(ops::CrossEntropy{row_bucket(logits), columns_of(logits), logits.element(),
                                static_cast<bool>(gradient.data), to_fp8 ? gradient.element() : f32,
                                options.masked},
              with_output({{"logits", logits},
                           {"targets", targets},
                           {"first", options.first},
                           {"weight", options.weight},
                           {"loss", loss}},
                          options.gradient));
  if (gradient.transposed) transpose(context, gradient.data, gradient.transposed);
}

Tensor partial_sums_of_squares(const Context& context,
                               const std::vector<QuantizedTensor>& matrices) {
  using ops::SumOfSquares;
  std::vector<std::pair<SumOfSquares, std::vector<Named>>> launches;
  for (const QuantizedTensor& matrix : matrices) {
    auto open = std::ranges::find_if(launches, [&](const auto& launch) {
      return launch.first.element == matrix.element() &&
             launch.first.matrices < SumOfSquares::kInputs.size();
    });
    if (open == launches.end()) open = launches.insert(open, {{0, matrix.element()}, {}});
    auto& [problem, arguments] = *open;
    arguments.emplace_back(SumOfSquares::kInputs[problem.matrices], matrix.data);
    arguments.emplace_back(SumOfSquares::kInverseScales[problem.matrices], matrix.inverse_scale);
    ++problem.matrices;
  }

  const int programs = context.target().is_cpu() ? 8 : context.target().multiprocessors * 4;
  Tensor partials = context.empty(f32, {std::ssize(launches), programs});
  std::int64_t row = 0;
  for (auto& [problem, arguments] : launches) {
    arguments.emplace_back("partials", partials[row++]);
    context.run(problem, arguments);
  }
  return partials;
}

void fill_random(const Context& context, const Tensor& y, const NormalDraws& draws) {
  constexpr int kAlignedPitch = 16;
  const Tensor matrix =
      y.rank() == 1 ? y.strided({1, y.size()}, {round_up(y.size(), kAlignedPitch), 1}) : y;
  context.run(ops::RandomFill{y.element()}, {{"y", matrix},
                                             {"seed", draws.seed},
                                             {"offset", draws.offset},
                                             {"mean", draws.mean},
                                             {"deviation", draws.deviation}});
}

}  // namespace octile
