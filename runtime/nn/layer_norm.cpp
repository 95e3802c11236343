#include "octile/runtime/nn/layer_norm.h"

namespace octile {

LayerNorm::LayerNorm(const Scope& scope, int width, float epsilon)
    : gain_(&scope.vector("weight", width, 1)),
      bias_(scope.style().rms_norm ? nullptr : &scope.vector("bias", width, 0)),
      epsilon_(epsilon) {}

Forward<LayerNorm::Saved> LayerNorm::forward(const Context& context, const Tensor& x) const {
  const Tensor y = context.empty(x.element(), {x.extent(0), x.extent(1)});
  return {y, forward_into(context, x, into(y))};
}

LayerNorm::Saved LayerNorm::forward_into(const Context& context, const Tensor& x,
                                         const Destination& y) const {
  const Prologue norm = as_prologue();
  return {x, layer_norm(context, x, norm.gain, norm.bias, norm.epsilon, y)};
}

void LayerNorm::forward_again(const Context& context, const Saved& saved,
                              const Destination& y) const {
  const Prologue norm = as_prologue();
  normalize(context, saved.input, saved.statistics, norm.gain, norm.bias, y);
}

Prologue LayerNorm::as_prologue() const {
  return {gain_->value, bias_ != nullptr ? bias_->value : Tensor(), epsilon_};
}

Tensor LayerNorm::backward(const Context& context, const Saved& saved, const Tensor& d_y,
                           const Tensor& d_residual) const {
  return layer_norm_backward(context, d_y, saved.input, gain_->value, saved.statistics,
                             {gain_->gradient_to_add_to(context),
                              bias_ != nullptr ? bias_->gradient_to_add_to(context) : Tensor()},
                             d_residual);
}

}  // namespace octile
