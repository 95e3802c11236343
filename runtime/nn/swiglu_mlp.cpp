#include "octile/runtime/nn/swiglu_mlp.h"
#include "octile/runtime/functional/elementwise.h"

namespace octile {

SwigluMlp::SwigluMlp(const Scope& scope, int width, int hidden, bool residual)
    : fc1_(scope, width, 2 * hidden, "fc1"),
      fc2_(scope / "fc2", hidden, width),
      residual_(residual),
      lean_(scope.is_lean()) {}

Forward<SwigluMlp::Saved> SwigluMlp::forward(const Context& context, Mode mode,
                                             const Tensor& x) const {
  const auto [gate_and_up, fc1] = fc1_.forward(context, mode, x);
  const QuantizedTensor hidden =
      activate(context, lean_ ? Use::plain_only(mode) : mode, gate_and_up);
  const Tensor y = context.empty(x.element(), {x.extent(0), x.extent(1)});
  fc2_.project(context, mode, hidden, {.residual = residual_ ? x : Tensor()}, into(y));
  return {y, {fc1, gate_and_up, lean_ ? QuantizedTensor() : Linear::save(hidden)}};
}

Tensor SwigluMlp::backward(const Context& context, Saved saved, const Tensor& d_y) const {
  if (lean_) saved.fc2 = activate(context, Use::transposed_only(), saved.gate_and_up);
  Tensor d_hidden = fc2_.backward(context, {take(saved.fc2)}, d_y);
  Tensor d_gate_and_up = activation_backward(context, ops::Activation::silu().gated(),
                                             take(d_hidden), take(saved.gate_and_up));
  QuantizedTensor quantized = fc1_.linear().quantize_gradient(context, take(d_gate_and_up));
  return fc1_.backpropagate(context, take(saved.fc1), take(quantized), residual_ ? d_y : Tensor());
}

QuantizedTensor SwigluMlp::activate(const Context& context, Use use,
                                    const Tensor& gate_and_up) const {
  return fc2_.input_quantizer().produce(
      context, use, gate_and_up.extent(0), fc2_.inputs(), [&](const Destination& to) {
        octile::activate(context, ops::Activation::silu().gated(), gate_and_up, to);
      });
}

}  // namespace octile
