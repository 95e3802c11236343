#include "octile/runtime/nn/input_norm.h"

namespace octile {

InputNorm::InputNorm(const Scope& scope, int width, bool has_norm) : lean_(scope.is_lean()) {
  if (has_norm) norm_.emplace(scope / "norm", width);
}

QuantizedTensor InputNorm::forward(const Context& context, Mode mode, const Tensor& x,
                                   const Linear& linear, Saved& saved) const {
  saved.norm.input = x;
  // The transposed copy of a norm's result takes a pass of its own, which may as well come later.
  const bool defers =
      mode == Mode::training &&
      (lean_ || !linear.needs_input() || (norm_ && linear.input_quantizer().holds_its_scale()));
  QuantizedTensor result =
      linear.operand(context, defers ? Use::plain_only(mode) : mode, x,
                     norm_ ? norm_->as_prologue() : Prologue(), &saved.norm.statistics);
  if (!defers) saved.linear = Linear::save(result);
  return result;
}

Tensor InputNorm::backward(const Context& context, Saved saved, const Linear& linear,
                           QuantizedTensor d_y, const Tensor& d_residual) const {
  if (linear.needs_input() && !saved.linear.data && !saved.linear.transposed)
    saved.linear = transposed_operand(context, linear, saved.norm);
  Tensor d_operand = context.empty(saved.norm.input.element(), {d_y.rows(), linear.inputs()});
  linear.backpropagate(context, take(saved.linear), take(d_y),
                       steps::residual(norm_ ? Tensor() : d_residual), into(d_operand));
  return norm_ ? norm_->backward(context, saved.norm, d_operand, d_residual) : d_operand;
}

QuantizedTensor InputNorm::transposed_operand(const Context& context, const Linear& linear,
                                              const LayerNorm::Saved& saved) const {
  if (!norm_) return linear.operand(context, Use::transposed_only(), saved.input);
  return linear.weight().produce(
      context, Use::transposed_only(), saved.input.extent(0),
      [&](const Destination& to) { norm_->forward_again(context, saved, to); });
}

}  // namespace octile
