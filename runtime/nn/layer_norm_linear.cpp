#include "octile/runtime/nn/layer_norm_linear.h"

namespace octile {

LayerNormLinear::LayerNormLinear(const Scope& scope, int inputs, int outputs,
                                 std::string_view linear_name)
    : norm_(scope / "norm", inputs), linear_(scope / linear_name, inputs, outputs) {}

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
  QuantizedTensor normed = linear_.input_quantizer().produce(
      context, mode, x.extent(0), x.extent(1),
      [&](const Destination& to) { saved.norm = norm_.forward_into(context, x, to); });
  saved.linear = linear_.project(context, mode, std::move(normed), epilogue, y);
  return saved;
}

Tensor LayerNormLinear::backpropagate(const Context& context, Saved saved, QuantizedTensor d_y,
                                      const Tensor& d_residual) const {
  const Tensor d_normed = context.empty(saved.norm.input.element(), {d_y.rows(), linear_.inputs()});
  linear_.backpropagate(context, take(saved.linear), take(d_y), {}, into(d_normed));
  return norm_.backward(context, saved.norm, d_normed, d_residual);
}

}  // namespace octile
