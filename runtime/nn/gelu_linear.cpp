#include "octile/runtime/nn/gelu_linear.h"

#include "octile/runtime/functional/elementwise.h"

namespace octile {

GeluLinear::GeluLinear(const Scope& scope, int groups, int inputs, int outputs)
    : linear_(scope, groups, inputs, outputs, {}),
      activation_(scope.activation()),
      lean_(scope.is_lean()) {}

GeluLinear GeluLinear::on_groups(const Tensor& group_ends) const {
  GeluLinear bound = *this;
  bound.linear_ = linear_.on_groups(group_ends);
  return bound;
}

Forward<GeluLinear::Saved> GeluLinear::forward(const Context& context, Mode mode,
                                               std::int64_t tokens, const First& first,
                                               const Tensor& residual) const {
  const Quantizer& quantizer = linear_.input_quantizer();
  Saved saved;
  if (mode == Mode::training) {
    // In FP8 it needs no scale: GELU itself fixes the range that matters.
    saved.preactivation = context.empty(quantizer.format(), {tokens, linear_.inputs()});
  }
  const QuantizedTensor input = quantizer.produce(
      context, lean_ ? Use::plain_only(mode) : mode, tokens, linear_.inputs(),
      [&](const Destination& to) {
        first({.keep_preactivation = saved.preactivation, .gelu = true, .as_derivative = !lean_},
              to);
      });
  const Tensor y = context.empty(activation_, {tokens, linear_.outputs()});
  linear_.project(context, mode, input, {.residual = residual}, into(y));
  if (!lean_) saved.input = Linear::save(input);
  return {y, saved};
}

QuantizedTensor GeluLinear::backward(const Context& context, Saved saved, const Tensor& d_y,
                                     const Linear& first) const {
  const std::int64_t tokens = d_y.extent(0);
  if (lean_) {
    saved.input = linear_.input_quantizer().produce(
        context, Use::transposed_only(), tokens, linear_.inputs(), [&](const Destination& to) {
          activate(context, ops::Activation::gelu_tanh(), saved.preactivation, to);
        });
  }
  return first.produce_gradient(context, tokens, [&](const Destination& to, const Tensor& sums) {
    linear_.backpropagate(context, take(saved.input), linear_.quantize_gradient(context, d_y),
                          {.gelu_gradient_at = take(saved.preactivation),
                           .as_derivative = !lean_,
                           .column_sums = sums},
                          to);
  });
}

}  // namespace octile
