#include "octile/runtime/nn/linear.h"

#include "octile/runtime/tensor/functions.h"

namespace octile {

Linear::Linear(const Scope& scope, int inputs, int outputs, bool bias)
    : Linear(scope, scope.matrix("weight", outputs, inputs)) {
  weight_gradient_ = scope.weight_gradient_quantizer("weight_gradient");
  if (bias) bias_ = &scope.vector("bias", outputs, 0);
}

Linear::Linear(const Scope& scope, Parameter& weight)
    : weight_(&weight),
      activation_(scope.activation()),
      input_(scope.forward_quantizer("input")),
      gradient_(scope.gradient_quantizer("gradient")) {
  if (activation_ != f32) weight.working_copy.emplace(scope.forward_quantizer("weight"));
}

Forward<Linear::Saved> Linear::forward(const Context& context, Mode mode, const Tensor& x,
                                       const Tensor& residual) const {
  const Tensor y = context.empty(activation_, {x.extent(0), outputs()});
  const QuantizedTensor input = input_.quantize(context, mode, x);
  project(context, mode, input, {.residual = residual}, into(y));
  return {y, save(input)};
}

Tensor Linear::backward(const Context& context, const Saved& saved, const Tensor& d_y) const {
  Tensor d_x = context.empty(activation_, {d_y.extent(0), inputs()});
  backpropagate(context, saved, quantize_gradient(context, d_y), {}, into(d_x));
  return d_x;
}

void Linear::project(const Context& context, Mode mode, const QuantizedTensor& x, Epilogue epilogue,
                     const Destination& y) const {
  if (bias_ != nullptr) epilogue.bias = bias_->value;
  linear_forward(context, x, working_weight(context, mode), epilogue, y);
}

Linear::Saved Linear::save(QuantizedTensor x) {
  if (x.transposed) x.data = {};
  return x;
}

QuantizedTensor Linear::quantize_gradient(const Context& context, const Tensor& d_y) const {
  return gradient_.quantize(context, Mode::training, d_y, bias_gradient(context));
}

QuantizedTensor Linear::produce_gradient(
    const Context& context, std::int64_t rows,
    const std::function<void(const Destination&, const Tensor&)>& producer) const {
  if (needs_fixed_order(context)) {
    const Tensor d_y = context.empty(activation_, {rows, outputs()});
    producer(into(d_y), {});
    return quantize_gradient(context, d_y);
  }
  return gradient_.produce(context, Mode::training, rows, outputs(),
                           [&](const Destination& d_y) { producer(d_y, bias_gradient(context)); });
}

void Linear::backpropagate(const Context& context, const Saved& saved, const QuantizedTensor& d_y,
                           const Epilogue& epilogue, const Destination& d_x) const {
  add_weight_gradient(context, saved, d_y);
  // Last, so that the next kernel finds it in L2.
  linear_input_gradient(context, d_y, working_weight(context, Mode::training), epilogue, d_x);
}

void Linear::add_weight_gradient(const Context& context, const Saved& saved,
                                 const QuantizedTensor& d_y) const {
  if (weight_->gradient || d_y.rows() == 0) {
    linear_weight_gradient(context, d_y, saved, into(weight_->gradient_to_add_to(context)), true);
    return;
  }
  weight_->set_gradient(weight_gradient_.produce(
      context, Use::plain_only(Mode::training), outputs(), inputs(),
      [&](const Destination& to) { linear_weight_gradient(context, d_y, saved, to, false); }));
}

QuantizedTensor Linear::working_weight(const Context& context, Mode mode) const {
  if (!weight_->working_copy) return {.data = weight_->value};
  return weight_->working_copy->get(context, mode, weight_->value);
}

Tensor Linear::bias_gradient(const Context& context) const {
  return bias_ != nullptr ? bias_->gradient_to_add_to(context) : Tensor();
}

}  // namespace octile
