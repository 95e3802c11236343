#include "octile/runtime/nn/input_norm.h"

namespace octile {

InputNorm::InputNorm(const Scope& scope, int width, bool has_norm) : lean_(scope.is_lean()) {
  if (has_norm) norm_.emplace(scope / "norm", width);
}

QuantizedTensor InputNorm::forward(const Context& context, Mode mode, const Tensor& x,
                                   const Linear& linear, Saved& saved) const {
  saved.norm.input = x;
  QuantizedTensor result =
      operand(context, lean_ ? Use::plain_only(mode) : mode, linear, saved.norm);
  if (!lean_) saved.linear = Linear::save(result);
  return result;
}

Tensor InputNorm::backward(const Context& context, Saved saved, const Linear& linear,
                           QuantizedTensor d_y, const Tensor& d_residual) const {
  if (lean_) saved.linear = operand(context, Use::transposed_only(), linear, saved.norm);
  Tensor d_operand = context.empty(saved.norm.input.element(), {d_y.rows(), linear.inputs()});
  linear.backpropagate(context, take(saved.linear), take(d_y),
                       steps::residual(norm_ ? Tensor() : d_residual), into(d_operand));
  return norm_ ? norm_->backward(context, saved.norm, d_operand, d_residual) : d_operand;
}

QuantizedTensor InputNorm::operand(const Context& context, Use use, const Linear& linear,
                                   LayerNorm::Saved& saved) const {
  return linear.operand(context, use, saved.input, norm_ ? norm_->as_prologue() : Prologue(),
                        &saved.statistics);
}

}  // namespace octile
