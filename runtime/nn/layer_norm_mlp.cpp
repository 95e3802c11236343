#include "octile/runtime/nn/layer_norm_mlp.h"

#include "octile/compiler/support/error.h"

namespace octile {

LayerNormMlp::LayerNormMlp(const Scope& scope, int width, const MlpSpec& spec, bool residual,
                           bool has_norm)
    : norm_(scope, width, has_norm), mlp_(scope, width, spec), residual_(residual) {
  require(spec.experts.count == 0, "an MLP with experts is a MixtureOfExperts");
}

Forward<LayerNormMlp::Saved> LayerNormMlp::forward(const Context& context, Mode mode,
                                                   const Tensor& x) const {
  InputNorm::Saved input;
  QuantizedTensor operand = norm_.forward(context, mode, x, mlp_.fc1(), input);
  auto [y, mlp] = mlp_.forward(context, mode, take(operand), residual_ ? x : Tensor());
  return {y, {input, mlp}};
}

Tensor LayerNormMlp::backward(const Context& context, Saved saved, const Tensor& d_y,
                              const Tensor& d_residual) const {
  QuantizedTensor d_hidden = mlp_.backward(context, take(saved.fc2), d_y);
  return norm_.backward(context, take(saved.fc1), mlp_.fc1(), take(d_hidden),
                        residual_ ? d_y : d_residual);
}

}  // namespace octile
