#include "octile/runtime/nn/linear.h"

#include <limits>

#include "octile/compiler/support/error.h"
#include "octile/runtime/functional/blocks.h"
#include "octile/runtime/functional/elementwise.h"
#include "octile/runtime/functional/operands.h"

namespace octile {
namespace {

bool has_bias(const Scope& scope, const LinearOptions& options) {
  return options.bias && scope.style().biases;
}

Parameter& stacked_weight(const Scope& scope, int groups, int inputs, int outputs, bool has_bias) {
  require(groups >= 1 && std::int64_t{groups} * outputs <= std::numeric_limits<int>::max(),
          "a Linear cannot have {} groups of {} outputs", groups, outputs);
  // Each group's bias, and its part of a transposed weight, must start on a 16-byte boundary.
  const int multiple = scope.uses_fp8() ? 16 : (has_bias ? 4 : 1);
  require(
      groups == 1 || outputs % multiple == 0,
      "in this precision a grouped Linear needs a multiple of {} outputs, not {}{}", multiple,
      outputs,
      scope.name().empty() || !scope.uses_fp8()
          ? ""
          : fmt::format(
                "; keep {} and its like in BF16, as with --keep-bf16 '*.mlp' or --precision bf16",
                scope.name()));
  return scope.matrix("weight", groups * outputs, inputs);
}

}  // namespace

Linear::Linear(const Scope& scope, int inputs, int outputs, const LinearOptions& options)
    : Linear(scope, 1, inputs, outputs, options) {}

Linear::Linear(const Scope& scope, Parameter& weight)
    : Linear(scope, WeightPolicy::Request{.weight = weight, .is_shared = true}) {}

Linear::Linear(const Scope& scope, int groups, int inputs, int outputs,
               const LinearOptions& options)
    : Linear(scope,
             {stacked_weight(scope, groups, inputs, outputs, has_bias(scope, options)), groups}) {
  saves_original_ = options.save_original_input;
  if (has_bias(scope, options)) bias_ = &scope.vector("bias", groups * outputs, 0);
}

Linear::Linear(const Scope& scope, const WeightPolicy::Request& request)
    : parameter_(&request.weight),
      weight_(scope.weights().make(scope, request)),
      groups_(request.groups),
      activation_(scope.activation()) {}

Linear Linear::on_groups(const Groups& groups) const {
  require(groups.ends.size() == groups_, "the Linear has {} groups, not {}", groups_,
          groups.ends.size());
  Linear bound = *this;
  if (groups_ > 1) bound.token_groups_ = groups;
  return bound;
}

Forward<Linear::Saved> Linear::forward(const Context& context, Mode mode, const Tensor& x,
                                       const Tensor& residual) const {
  const Tensor y = context.empty(activation_, {x.extent(0), outputs()});
  std::optional<Quantizer> pending;
  if (saves_original_ && needs_input() && mode == Mode::training)
    pending = input_quantizer().with_static_scale(context, x);
  const QuantizedTensor input = pending ? pending->quantize(context, Use::plain_only(mode), x)
                                        : operand(context, input_use(mode), x);
  project(context, mode, input, steps::residual(residual), into(y));
  if (!needs_input()) return {y, {}};
  return {y, pending ? Saved{{.data = x}, pending} : Saved{save(input)}};
}

Tensor Linear::backward(const Context& context, const Saved& saved, const Tensor& d_y) const {
  const QuantizedTensor x =
      saved.pending ? saved.pending->quantize(context, Use::transposed_only(), saved.input.data)
                    : saved.input;
  Tensor d_x = context.empty(activation_, {d_y.extent(0), inputs()});
  backpropagate(context, x, quantize_gradient(context, d_y), {}, into(d_x));
  return d_x;
}

QuantizedTensor Linear::operand(const Context& context, Use use, const Tensor& x,
                                const Prologue& prologue, RowStatistics* statistics) const {
  if (!prologue && x.element() == weight_->format()) return {x};
  if (weight_->has_token_kernels(x.extent(0))) {
    return weight_->produce_tokens(context, x.extent(0), [&](const Destination& to) {
      token_operand(context, x, prologue, to);
    });
  }
  if (!prologue) return weight_->quantize(context, use, x);
  return weight_->produce(context, use, x.extent(0), [&](const Destination& to) {
    if (prologue.activation) return activate(context, *prologue.activation, x, to);
    RowStatistics rows = layer_norm(context, x, prologue.gain, prologue.bias, prologue.epsilon, to);
    if (statistics != nullptr) *statistics = std::move(rows);
  });
}

void Linear::project(const Context& context, Mode mode, const QuantizedTensor& x, Epilogue epilogue,
                     const Destination& y) const {
  if (bias_ != nullptr) epilogue.bias = bias_->value;
  weight_->multiply(context, mode, x, epilogue, y, token_groups_);
}

Tensor Linear::project(const Context& context, Mode mode, const QuantizedTensor& x,
                       const Tensor& residual) const {
  Tensor y = context.empty(activation_, {x.rows(), outputs()});
  project(context, mode, x, steps::residual(residual), into(y));
  return y;
}

QuantizedTensor Linear::save(QuantizedTensor x) {
  if (x.transposed) x.data = {};
  return x;
}

QuantizedTensor Linear::quantize_gradient(const Context& context, const Tensor& d_y) const {
  const Tensor d_bias = bias_gradient(context);
  if (d_bias && token_groups_.ends) add_group_sums(context, d_y, token_groups_.ends, d_bias);
  return gradient_quantizer().quantize(context, Mode::training, d_y,
                                       token_groups_.ends ? Tensor() : d_bias);
}

QuantizedTensor Linear::produce_gradient(
    const Context& context, std::int64_t rows,
    const std::function<void(const Destination&, const Tensor&)>& producer) const {
  if (needs_fixed_order(context)) {
    const Tensor d_y = context.empty(activation_, {rows, outputs()});
    producer(into(d_y), {});
    return quantize_gradient(context, d_y);
  }
  return gradient_quantizer().produce(
      context, Mode::training, rows, outputs(),
      [&](const Destination& d_y) { producer(d_y, bias_gradient(context)); });
}

void Linear::backpropagate(const Context& context, const QuantizedTensor& x,
                           const QuantizedTensor& d_y, const Epilogue& epilogue,
                           const Destination& d_x) const {
  weight_->backpropagate(context, x, d_y, epilogue, d_x, token_groups_.ends);
}

Tensor Linear::bias_gradient(const Context& context) const {
  return bias_ != nullptr ? bias_->gradient_to_add_to(context) : Tensor();
}

}  // namespace octile
