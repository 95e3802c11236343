#include "octile/runtime/functional/norm.h"

#include "octile/compiler/support/error.h"
#include "octile/ops/layer_norm.h"
#include "octile/ops/qk_norm.h"
#include "octile/runtime/functional/elementwise.h"
#include "octile/runtime/functional/operands.h"

namespace octile {
namespace {

ops::QkNormShape shape_of(const Tensor& qkv, AttentionHeads heads, const QkNormGains& gains) {
  return {heads.query_columns(), heads.keys * heads.size,
          gains.queries.size() == heads.size ? heads.size : 0, qkv.element()};
}

Tensor queries_and_keys(const Tensor& qkv, AttentionHeads heads) {
  return qkv.slice(1, 0, (heads.queries + heads.keys) * heads.size);
}

ops::LayerNormForward problem_of(const Tensor& x, const Tensor& bias, const Destination& y) {
  require(y.tensor.rows() == x.extent(0), "LayerNorm's result has {} rows where {} are needed",
          y.tensor.rows(), x.extent(0));
  return {row_bucket(x),
          columns_of(x),
          x.element(),
          y.tensor.element(),
          !bias,
          block_scaling(y),
          static_cast<bool>(y.tensor.data),
          static_cast<bool>(y.tensor.transposed)};
}

std::vector<Named> arguments_of(const Tensor& x, const RowStatistics& statistics,
                                const Tensor& gain, const Tensor& bias) {
  return {{"x", x},
          {"gain", gain},
          {"bias", bias},
          {"mean", statistics.mean},
          {"inverse_deviation", statistics.inverse_deviation}};
}

}  // namespace

RowStatistics layer_norm(const Context& context, const Tensor& x, const Tensor& gain,
                         const Tensor& bias, float epsilon, Destination y) {
  // A program holds too few rows to write whole sectors of the other orientation.
  const Tensor transposed = y.has_blocks() ? Tensor() : std::exchange(y.tensor.transposed, {});
  if (transposed && !y.tensor.data)
    y.tensor.data =
        context.empty(transposed.element(), {transposed.extent(1), transposed.extent(0)});
  RowStatistics statistics{bias ? context.empty(f32, {x.extent(0)}) : Tensor(),
                           context.empty(f32, {x.extent(0)})};
  std::vector<Named> arguments = arguments_of(x, statistics, gain, bias);
  arguments.emplace_back("epsilon", epsilon);
  context.run(problem_of(x, bias, y), with_output(std::move(arguments), y));
  if (transposed) transpose(context, y.tensor.data, transposed);
  return statistics;
}

void normalize(const Context& context, const Tensor& x, const RowStatistics& statistics,
               const Tensor& gain, const Tensor& bias, const Destination& y) {
  context.run(ops::Normalize{problem_of(x, bias, y)},
              with_output(arguments_of(x, statistics, gain, bias), y));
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

void qk_norm(const Context& context, const Tensor& qkv, AttentionHeads heads,
             const QkNormGains& gains, float epsilon, const Tensor& input) {
  context.run(ops::QkNormForward{shape_of(qkv, heads, gains), static_cast<bool>(input)},
              {{"qk", queries_and_keys(qkv, heads)},
               {"input", input},
               {"q_gain", gains.queries},
               {"k_gain", gains.keys},
               {"epsilon", epsilon}});
}

void qk_norm_backward(const Context& context, const Tensor& d_qkv, AttentionHeads heads,
                      const QkNormGains& gains, float epsilon, const Tensor& input,
                      const QkNormGains& d_gains) {
  require_rows("the QK norm's gradient", d_qkv, input.extent(0));
  context.run(ops::QkNormBackward{shape_of(d_qkv, heads, gains)},
              {{"d_qk", queries_and_keys(d_qkv, heads)},
               {"input", input},
               {"q_gain", gains.queries},
               {"k_gain", gains.keys},
               {"epsilon", epsilon},
               {"d_q_gain", d_gains.queries},
               {"d_k_gain", d_gains.keys}});
}

}  // namespace octile
