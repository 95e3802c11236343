#include "octile/runtime/nn/layer_norm_linear.h"

namespace octile {

LayerNormLinear::LayerNormLinear(const Scope& scope, int inputs, int outputs,
                                 std::string_view linear_name)
    : norm_(scope / "norm", inputs),
      linear_(scope / linear_name, inputs, outputs),
      lean_(scope.is_lean()) {}

Forward<LayerNormLinear::Saved> LayerNormLinear::forward(const Context& context, Mode mode,
                                                         const Tensor& x) const {
  const Tensor y = context.empty(x.element(), {x.extent(0), linear_.outputs()});
  return {y, project(context, mode, x, {}, into(y))};
}

Tensor LayerNormLinear::backward(const Context& context, Saved saved, const Tensor& d_y,
                                 const Tensor& d_residual) const {
  return backpropagate(context, std::move(saved), linear_.quantize_gradient(context, d_y),
                       d_residual);
}

LayerNormLinear::Saved LayerNormLinear::project(const Context& context, Mode mode, const Tensor& x,
                                                const Epilogue& epilogue,
                                                const Destination& y) const {
  Saved saved;
  const QuantizedTensor normed =
      normalize(context, lean_ ? Use::plain_only(mode) : mode, x, saved.norm);
  linear_.project(context, mode, normed, epilogue, y);
  if (!lean_) saved.linear = Linear::save(normed);
  return saved;
}

Tensor LayerNormLinear::backpropagate(const Context& context, Saved saved, QuantizedTensor d_y,
                                      const Tensor& d_residual) const {
  if (lean_) {
    const Tensor x = saved.norm.input;
    saved.linear = normalize(context, Use::transposed_only(), x, saved.norm);
  }
  const Tensor d_normed = context.empty(saved.norm.input.element(), {d_y.rows(), linear_.inputs()});
  linear_.backpropagate(context, take(saved.linear), take(d_y), {}, into(d_normed));
  return norm_.backward(context, saved.norm, d_normed, d_residual);
}

QuantizedTensor LayerNormLinear::normalize(const Context& context, Use use, const Tensor& x,
                                           LayerNorm::Saved& saved) const {
  return linear_.input_quantizer().produce(
      context, use, x.extent(0), x.extent(1),
      [&](const Destination& to) { saved = norm_.forward_into(context, x, to); });
}

}  // namespace octile
