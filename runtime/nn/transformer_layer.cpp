#include "octile/runtime/nn/transformer_layer.h"

#include "octile/compiler/support/overloaded.h"

namespace octile {

TransformerLayer::TransformerLayer(const Scope& scope, int width, const BlockSpec& spec,
                                   const Tensor& frequencies)
    : attention_(scope / "attention", width, spec.attention,
                 Residual::is_left_to_sublayer(spec.residual, spec.attention_output_dropout),
                 spec.residual.pre_norm, frequencies),
      attention_residual_(scope / "attention", width, spec.residual, spec.attention_output_dropout),
      mlp_(feed_forward(scope / "mlp", width, spec)),
      mlp_residual_(scope / "mlp", width, spec.residual, spec.mlp_output_dropout) {}

TransformerLayer::TransformerLayer(const Scope& scope, int width, int hidden, AttentionHeads heads,
                                   Experts experts)
    : TransformerLayer(scope, width, BlockSpec{{heads}, {.hidden = hidden, .experts = experts}}) {}

TransformerLayer::TransformerLayer(const Scope& scope, const Tensor& frequencies, int width,
                                   int hidden, AttentionHeads heads)
    : TransformerLayer(scope, width, BlockSpec{{heads}, {hidden, ops::Activation::silu().gated()}},
                       frequencies) {}

TransformerLayer::FeedForward TransformerLayer::feed_forward(const Scope& scope, int width,
                                                             const BlockSpec& spec) {
  const bool adds = Residual::is_left_to_sublayer(spec.residual, spec.mlp_output_dropout);
  const bool has_norm = spec.residual.pre_norm;
  if (spec.mlp.experts.count == 0) return LayerNormMlp(scope, width, spec.mlp, adds, has_norm);
  return MixtureOfExperts(scope, width, spec.mlp, adds, has_norm);
}

Forward<TransformerLayer::Saved> TransformerLayer::forward(const Context& context, Mode mode,
                                                           const Tensor& x, Sequences sequences,
                                                           const Rope& rope, const KvCache& cache,
                                                           const Tensor& token_weights) const {
  Saved saved;
  const auto keep = [&](auto& place, auto pass) {
    if (mode == Mode::training) place = std::move(pass.saved);
    return pass.output;
  };
  Tensor branch =
      keep(saved.attention, attention_.forward(context, mode, x, sequences, rope, cache));
  const Tensor h =
      keep(saved.attention_residual, attention_residual_.forward(context, x, take(branch)));
  branch = std::visit(
      Overloaded{
          [&](const LayerNormMlp& mlp) { return keep(saved.mlp, mlp.forward(context, mode, h)); },
          [&](const MixtureOfExperts& mixture) {
            return keep(saved.mlp, mixture.forward(context, mode, h, token_weights));
          },
      },
      mlp_);
  const Tensor y = keep(saved.mlp_residual, mlp_residual_.forward(context, h, take(branch)));
  return {y, std::move(saved)};
}

Tensor TransformerLayer::backward(const Context& context, Saved saved, Tensor d_y,
                                  float d_balance) const {
  Tensor d_branch = mlp_residual_.backward(context, take(saved.mlp_residual), d_y);
  const Tensor d_h = std::visit(
      Overloaded{
          [&](const LayerNormMlp& mlp) {
            return mlp.backward(context, take(get<LayerNormMlp::Saved>(saved.mlp)), take(d_branch),
                                take(d_y));
          },
          [&](const MixtureOfExperts& mixture) {
            return mixture.backward(context, take(get<MixtureOfExperts::Saved>(saved.mlp)),
                                    take(d_branch), d_balance, take(d_y));
          },
      },
      mlp_);
  d_branch = attention_residual_.backward(context, take(saved.attention_residual), d_h);
  return attention_.backward(context, take(saved.attention), take(d_branch), d_h);
}

}  // namespace octile
