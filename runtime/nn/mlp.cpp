#include "octile/runtime/nn/mlp.h"

#include <algorithm>

namespace octile {
namespace {

int groups_of(const MlpSpec& spec) { return std::max(spec.experts.count, 1); }

}  // namespace

Mlp::Mlp(const Scope& scope, int width, const MlpSpec& spec)
    : activation_(spec.activation),
      fc1_(scope / "fc1", groups_of(spec), width, first_outputs(spec), {.bias = spec.bias}),
      fc2_(scope / "fc2", groups_of(spec), spec.hidden, width, {.bias = spec.bias}),
      wide_(scope.activation()),
      lean_(scope.is_lean()) {}

int Mlp::first_outputs(const MlpSpec& spec) { return spec.hidden * spec.activation.parts(); }

Mlp Mlp::on_groups(const Groups& groups) const {
  Mlp bound = *this;
  bound.fc1_ = fc1_.on_groups(groups);
  bound.fc2_ = fc2_.on_groups(groups);
  return bound;
}

Forward<Mlp::Saved> Mlp::forward(const Context& context, Mode mode, QuantizedTensor x,
                                 const Tensor& residual) const {
  Saved saved;
  const QuantizedTensor hidden = activate(context, mode, take(x), saved.preactivation);
  if (!lean_ && fc2_.needs_input()) saved.hidden = Linear::save(hidden);
  return {fc2_.project(context, mode, hidden, residual), saved};
}

QuantizedTensor Mlp::activate(const Context& context, Mode mode, QuantizedTensor x,
                              Tensor& preactivation) const {
  const Use use = lean_ ? Use::plain_only(mode) : fc2_.input_use(mode);
  // Decoding is faster with the gate in the kernel that makes fc2's operand.
  if (activation_.is_gated() && mode == Mode::evaluation) {
    return fc2_.operand(context, use, fc1_.project(context, mode, take(x)),
                        {.activation = activation_});
  }
  if (mode == Mode::training) {
    // With a bounded slope, what is kept is no larger than fc1's outputs, and needs no scale.
    const DType element = activation_.has_bounded_slope() ? fc2_.weight().format() : wide_;
    preactivation = context.empty(element, {x.rows(), fc1_.outputs()});
  }
  return fc2_.weight().produce(context, use, x.rows(), [&](const Destination& to) {
    fc1_.project(context, mode, x, steps::activation(activation_, preactivation, kept()), to);
  });
}

QuantizedTensor Mlp::backward(const Context& context, Saved saved, const Tensor& d_y) const {
  return backward(context, std::move(saved), fc2_.quantize_gradient(context, d_y));
}

QuantizedTensor Mlp::backward(const Context& context, Saved saved, QuantizedTensor d_y) const {
  if (lean_ && fc2_.needs_input()) {
    saved.hidden = fc2_.operand(context, Use::transposed_only(), saved.preactivation,
                                {.activation = activation_});
  }
  return fc1_.produce_gradient(context, d_y.rows(), [&](const Destination& to, const Tensor& sums) {
    fc2_.backpropagate(context, take(saved.hidden), take(d_y),
                       steps::activation_gradient(activation_, take(saved.preactivation), kept()) |
                           steps::column_sums(sums),
                       to);
  });
}

}  // namespace octile
