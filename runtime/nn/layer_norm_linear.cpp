#include "octile/runtime/nn/layer_norm_linear.h"

namespace octile {

LayerNormLinear::LayerNormLinear(const Scope& scope, int inputs, int outputs,
                                 std::string_view linear_name)
    : norm_(scope, inputs), linear_(scope / linear_name, inputs, outputs) {}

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
  linear_.project(context, mode, norm_.forward(context, mode, x, linear_, saved), epilogue, y);
  return saved;
}

Tensor LayerNormLinear::backpropagate(const Context& context, Saved saved, QuantizedTensor d_y,
                                      const Tensor& d_residual) const {
  return norm_.backward(context, std::move(saved), linear_, std::move(d_y), d_residual);
}

}  // namespace octile
