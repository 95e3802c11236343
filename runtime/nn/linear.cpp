#include "octile/runtime/nn/linear.h"

#include <limits>

#include "octile/compiler/support/error.h"
#include "octile/runtime/functional/blocks.h"
#include "octile/runtime/functional/operands.h"

namespace octile {
namespace {

Parameter& stacked_weight(const Scope& scope, int groups, int inputs, int outputs) {
  require(groups >= 1 && std::int64_t{groups} * outputs <= std::numeric_limits<int>::max(),
          "a Linear cannot have {} groups of {} outputs", groups, outputs);
  // Each group's bias, and its part of a transposed weight, must start on a 16-byte boundary.
  const int multiple = scope.uses_fp8() ? 16 : 4;
  require(groups == 1 || outputs % multiple == 0,
          "in this precision a grouped Linear needs a multiple of {} outputs, not {}", multiple,
          outputs);
  return scope.matrix("weight", groups * outputs, inputs);
}

}  // namespace

Linear::Linear(const Scope& scope, int inputs, int outputs, const LinearOptions& options)
    : Linear(scope, 1, inputs, outputs, options) {}

Linear::Linear(const Scope& scope, Parameter& weight) : Linear(scope, weight, 1) {}

Linear::Linear(const Scope& scope, int groups, int inputs, int outputs,
               const LinearOptions& options)
    : Linear(scope, stacked_weight(scope, groups, inputs, outputs), groups) {
  saves_original_ = options.save_original_input;
  weight_gradient_ = scope.weight_gradient_quantizer();
  if (options.bias && scope.style().biases) bias_ = &scope.vector("bias", groups * outputs, 0);
}

Linear::Linear(const Scope& scope, Parameter& weight, int groups)
    : weight_(&weight),
      groups_(groups),
      activation_(scope.activation()),
      input_(scope.input_quantizer()),
      gradient_(scope.gradient_quantizer()) {
  if (activation_ != f32) weight.working_copy.emplace(scope.weight_quantizer(groups));
}

Linear Linear::on_groups(const Tensor& group_ends) const {
  require(group_ends.size() == groups_, "the Linear has {} groups, not {}", groups_,
          group_ends.size());
  Linear bound = *this;
  if (groups_ > 1) bound.group_ends_ = group_ends;
  return bound;
}

Forward<Linear::Saved> Linear::forward(const Context& context, Mode mode, const Tensor& x,
                                       const Tensor& residual) const {
  const Tensor y = context.empty(activation_, {x.extent(0), outputs()});
  const bool casts_again = saves_original_ && mode == Mode::training;
  const Quantizer quantizer = casts_again ? input_.frozen_for(context, x) : input_;
  const QuantizedTensor input =
      quantizer.quantize(context, casts_again ? Use::plain_only(mode) : mode, x);
  project(context, mode, input, {.residual = residual}, into(y));
  return {y, casts_again ? Saved{{.data = x}, quantizer} : Saved{save(input)}};
}

Tensor Linear::backward(const Context& context, const Saved& saved, const Tensor& d_y) const {
  const QuantizedTensor x =
      saved.pending ? saved.pending->quantize(context, Use::transposed_only(), saved.input.data)
                    : saved.input;
  Tensor d_x = context.empty(activation_, {d_y.extent(0), inputs()});
  backpropagate(context, x, quantize_gradient(context, d_y), {}, into(d_x));
  return d_x;
}

void Linear::project(const Context& context, Mode mode, const QuantizedTensor& x, Epilogue epilogue,
                     const Destination& y) const {
  if (bias_ != nullptr) epilogue.bias = bias_->value;
  linear_forward(context, x, working_weight(context, mode), epilogue, y, group_ends_);
}

QuantizedTensor Linear::save(QuantizedTensor x) {
  if (x.transposed) x.data = {};
  return x;
}

QuantizedTensor Linear::quantize_gradient(const Context& context, const Tensor& d_y) const {
  const Tensor d_bias = bias_gradient(context);
  if (d_bias && group_ends_) add_group_sums(context, d_y, group_ends_, d_bias);
  return gradient_.quantize(context, Mode::training, d_y, group_ends_ ? Tensor() : d_bias);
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

void Linear::backpropagate(const Context& context, const QuantizedTensor& x,
                           const QuantizedTensor& d_y, const Epilogue& epilogue,
                           const Destination& d_x) const {
  add_weight_gradient(context, x, d_y);
  // Last, so that the next kernel finds it in L2.
  linear_input_gradient(context, d_y, working_weight(context, Mode::training), epilogue, d_x,
                        group_ends_);
}

void Linear::add_weight_gradient(const Context& context, const QuantizedTensor& x,
                                 const QuantizedTensor& d_y) const {
  if (weight_->frozen) return;
  if (weight_->gradient || d_y.rows() == 0) {
    linear_weight_gradient(context, d_y, x, into(weight_->gradient_to_add_to(context)), true,
                           group_ends_);
    return;
  }
  const Use use = Use::plain_only(Mode::training);
  if (group_ends_) {  // a product grouped along K cannot cast its result
    const Tensor d_weight = context.empty(f32, weight_->extents);
    linear_weight_gradient(context, d_y, x, into(d_weight), false, group_ends_);
    weight_->set_gradient(weight_gradient_.quantize(context, use, d_weight));
    return;
  }
  weight_->set_gradient(weight_gradient_.produce(
      context, use, outputs(), inputs(),
      [&](const Destination& to) { linear_weight_gradient(context, d_y, x, to, false); }));
}

QuantizedTensor Linear::working_weight(const Context& context, Mode mode) const {
  if (!weight_->working_copy) return {.data = weight_->value};
  return weight_->working_copy->get(context, mode, weight_->value);
}

Tensor Linear::bias_gradient(const Context& context) const {
  return bias_ != nullptr ? bias_->gradient_to_add_to(context) : Tensor();
}

}  // namespace octile
