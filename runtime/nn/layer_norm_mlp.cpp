#include "octile/runtime/nn/layer_norm_mlp.h"

namespace octile {

LayerNormMlp::LayerNormMlp(const Scope& scope, int width, int hidden, bool residual)
    : fc1_(scope, width, hidden, "fc1"), fc2_(scope / "fc2", hidden, width), residual_(residual) {}

Forward<LayerNormMlp::Saved> LayerNormMlp::forward(const Context& context, Mode mode,
                                                   const Tensor& x) const {
  const std::int64_t tokens = x.extent(0);
  Saved saved;
  if (mode == Mode::training) {
    saved.preactivation = context.empty(x.element(), {tokens, fc2_.inputs()});
  }
  QuantizedTensor hidden = fc2_.input_quantizer().produce(
      context, mode, tokens, fc2_.inputs(), [&](const Destination& to) {
        saved.fc1 = fc1_.project(context, mode, x,
                                 {.keep_preactivation = saved.preactivation, .gelu = true}, to);
      });
  const Tensor y = context.empty(x.element(), {tokens, fc2_.outputs()});
  saved.fc2 =
      fc2_.project(context, mode, take(hidden), {.residual = residual_ ? x : Tensor()}, into(y));
  return {y, std::move(saved)};
}

Tensor LayerNormMlp::backward(const Context& context, Saved saved, const Tensor& d_y) const {
  QuantizedTensor d_preactivation = fc1_.linear().produce_gradient(
      context, d_y.extent(0), [&](const Destination& to, const Tensor& column_sums) {
        fc2_.backpropagate(
            context, take(saved.fc2), fc2_.quantize_gradient(context, d_y),
            {.gelu_gradient_at = take(saved.preactivation), .column_sums = column_sums}, to);
      });
  return fc1_.backpropagate(context, take(saved.fc1), take(d_preactivation),
                            residual_ ? d_y : Tensor());
}

}  // namespace octile
