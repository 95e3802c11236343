#include "octile/runtime/nn/layer_norm_mlp.h"

namespace octile {

LayerNormMlp::LayerNormMlp(const Scope& scope, int width, int hidden, bool residual)
    : fc1_(scope, width, hidden, "fc1"),
      fc2_(scope / "fc2", hidden, width),
      residual_(residual),
      lean_(scope.is_lean()),
      // Unscaled: GELU itself fixes the range that matters.
      preactivation_type_(lean_ ? fc2_.input_quantizer().format() : scope.activation()) {}

Forward<LayerNormMlp::Saved> LayerNormMlp::forward(const Context& context, Mode mode,
                                                   const Tensor& x) const {
  const std::int64_t tokens = x.extent(0);
  Saved saved;
  if (mode == Mode::training) {
    saved.preactivation = context.empty(preactivation_type_, {tokens, fc2_.inputs()});
  }
  const QuantizedTensor hidden = fc2_.input_quantizer().produce(
      context, lean_ ? Use::plain_only(mode) : mode, tokens, fc2_.inputs(),
      [&](const Destination& to) {
        saved.fc1 = fc1_.project(
            context, mode, x,
            {.keep_preactivation = saved.preactivation, .gelu = true, .as_derivative = !lean_}, to);
      });
  const Tensor y = context.empty(x.element(), {tokens, fc2_.outputs()});
  fc2_.project(context, mode, hidden, {.residual = residual_ ? x : Tensor()}, into(y));
  if (!lean_) saved.fc2 = Linear::save(hidden);
  return {y, std::move(saved)};
}

Tensor LayerNormMlp::backward(const Context& context, Saved saved, const Tensor& d_y) const {
  if (lean_) {
    saved.fc2 = fc2_.input_quantizer().produce(
        context, Use::transposed_only(), d_y.extent(0), fc2_.inputs(),
        [&](const Destination& to) { gelu(context, saved.preactivation, to); });
  }
  QuantizedTensor d_preactivation = fc1_.linear().produce_gradient(
      context, d_y.extent(0), [&](const Destination& to, const Tensor& column_sums) {
        fc2_.backpropagate(context, take(saved.fc2), fc2_.quantize_gradient(context, d_y),
                           {.gelu_gradient_at = take(saved.preactivation),
                            .as_derivative = !lean_,
                            .column_sums = column_sums},
                           to);
      });
  return fc1_.backpropagate(context, take(saved.fc1), take(d_preactivation),
                            residual_ ? d_y : Tensor());
}

}  // namespace octile
