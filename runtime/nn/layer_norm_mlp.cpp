#include "octile/runtime/nn/layer_norm_mlp.h"

namespace octile {

LayerNormMlp::LayerNormMlp(const Scope& scope, int width, int hidden, bool residual)
    : fc1_(scope, width, hidden, "fc1"),
      fc2_(scope / "fc2", 1, hidden, width),
      residual_(residual) {}

Forward<LayerNormMlp::Saved> LayerNormMlp::forward(const Context& context, Mode mode,
                                                   const Tensor& x) const {
  LayerNormLinear::Saved fc1;
  const auto first = [&](const Epilogue& epilogue, const Destination& to) {
    fc1 = fc1_.project(context, mode, x, epilogue, to);
  };
  auto [y, fc2] = fc2_.forward(context, mode, x.extent(0), first, residual_ ? x : Tensor());
  return {y, {fc1, fc2}};
}

Tensor LayerNormMlp::backward(const Context& context, Saved saved, const Tensor& d_y) const {
  QuantizedTensor d_hidden = fc2_.backward(context, take(saved.fc2), d_y, fc1_.linear());
  return fc1_.backpropagate(context, take(saved.fc1), take(d_hidden), residual_ ? d_y : Tensor());
}

}  // namespace octile
