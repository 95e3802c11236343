#include "octile/runtime/nn/transformer_layer.h"

namespace octile {

TransformerLayer::TransformerLayer(const Scope& scope, int width, int hidden, int heads)
    : attention_(scope / "attention", width, heads, true),
      mlp_(scope / "mlp", width, hidden, true) {}

Forward<TransformerLayer::Saved> TransformerLayer::forward(const Context& context, Mode mode,
                                                           const Tensor& x,
                                                           Sequences sequences) const {
  auto [h, attention] = attention_.forward(context, mode, x, sequences);
  auto [y, mlp] = mlp_.forward(context, mode, h);
  return {y, {attention, mlp}};
}

Tensor TransformerLayer::backward(const Context& context, Saved saved, Tensor d_y) const {
  const Tensor d_h = mlp_.backward(context, take(saved.mlp), take(d_y));
  return attention_.backward(context, take(saved.attention), d_h);
}

}  // namespace octile
