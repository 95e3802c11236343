#include "octile/runtime/nn/transformer_layer.h"

#include "octile/compiler/support/overloaded.h"

namespace octile {

TransformerLayer::TransformerLayer(const Scope& scope, int width, int hidden, AttentionHeads heads,
                                   Experts experts)
    : attention_(scope / "attention", width, heads, true),
      mlp_(experts.count == 0
               ? Mlp(LayerNormMlp(scope / "mlp", width, hidden, true))
               : Mlp(MixtureOfExperts(scope / "mlp", width, hidden, experts, true))) {}

TransformerLayer::TransformerLayer(const Scope& scope, const Tensor& frequencies, int width,
                                   int hidden, AttentionHeads heads)
    : attention_(scope / "attention", width, heads, true, frequencies),
      mlp_(SwigluMlp(scope / "mlp", width, hidden, true)) {}

Forward<TransformerLayer::Saved> TransformerLayer::forward(const Context& context, Mode mode,
                                                           const Tensor& x,
                                                           Sequences sequences) const {
  const auto attended = attention_.forward(context, mode, x, sequences);
  const auto finish = [&](const auto& mlp) -> Forward<Saved> {
    auto [y, saved] = mlp.forward(context, mode, attended.output);
    return {y, {attended.saved, saved}};
  };
  return std::visit(finish, mlp_);
}

Tensor TransformerLayer::backward(const Context& context, Saved saved, Tensor d_y,
                                  float d_balance) const {
  const Tensor d_h = std::visit(
      Overloaded{
          [&]<class Dense>(const Dense& mlp) {
            return mlp.backward(context, take(get<typename Dense::Saved>(saved.mlp)), take(d_y));
          },
          [&](const MixtureOfExperts& mixture) {
            return mixture.backward(context, take(get<MixtureOfExperts::Saved>(saved.mlp)),
                                    take(d_y), d_balance);
          },
      },
      mlp_);
  return attention_.backward(context, take(saved.attention), d_h);
}

}  // namespace octile
