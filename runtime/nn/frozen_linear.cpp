#include "octile/runtime/nn/frozen_linear.h"

#include "octile/compiler/support/error.h"
#include "octile/runtime/functional/blocks.h"
#include "octile/runtime/functional/elementwise.h"
#include "octile/runtime/functional/norm.h"
#include "octile/runtime/functional/reductions.h"

namespace octile {

FrozenLinear::FrozenLinear(const FrozenScope& scope, int inputs, int outputs, int groups)
    : FrozenLinear(scope, scope.linear(groups * outputs, inputs)) {
  require(groups == 1 || !input_->weight->sparse.values,
          "{} is a stack of experts, which cannot be held 2:4", input_->layer);
  groups_ = groups;
  if (scope.style().biases) bias_ = scope.vector("bias", groups * outputs);
}

FrozenLinear::FrozenLinear(const FrozenScope& scope, const FrozenInput& input)
    : owner_(&scope.owner()), input_(&input) {}

QuantizedTensor FrozenLinear::operand(const Context& context, const Tensor& x,
                                      const Prologue& prologue) const {
  if (!prologue && x.element() == format()) return {x};
  const std::int64_t rows = x.extent(0);
  if (rows == 1 && !owner_->calibrating) {
    return produce_token(context,
                         [&](const Destination& to) { token_operand(context, x, prologue, to); });
  }
  if (prologue) {
    return produce(context, rows, [&](const Destination& to) {
      if (prologue.activation) return activate(context, *prologue.activation, x, to);
      layer_norm(context, x, prologue.gain, prologue.bias, prologue.epsilon, to);
    });
  }
  if (takes_strips()) return in_strips(context, x);
  Destination to = destination(context, rows);
  if (needs_amax()) to.cast.scale = current_scale(context, x, format()).scale;
  cast(context, x, to);
  return to.tensor;
}

QuantizedTensor FrozenLinear::produce(const Context& context, std::int64_t rows,
                                      const Producer& producer) const {
  if (!needs_amax()) {
    const Destination to = destination(context, rows);
    producer(to);
    return to.tensor;
  }
  const Tensor wide = context.empty(activation(), {rows, inputs()});
  producer(into(wide));
  return operand(context, wide);
}

QuantizedTensor FrozenLinear::produce_token(const Context& context,
                                            const Producer& producer) const {
  const Destination to = destination(context, 1);
  producer(to);
  return to.tensor;
}

void FrozenLinear::project(const Context& context, const QuantizedTensor& x, Epilogue epilogue,
                           const Destination& y, const Tensor& group_ends) const {
  if (owner_->observer) owner_->observer(input_->layer, x.data);
  epilogue.bias = bias_;
  const SparseMatrix& sparse = input_->weight->sparse;
  if (sparse.values) return linear_forward(context, x, sparse, epilogue, y);
  linear_forward(context, x, weight_for(context, x), epilogue, y,
                 groups_ > 1 ? group_ends : Tensor());
}

Tensor FrozenLinear::forward(const Context& context, const QuantizedTensor& x,
                             const Tensor& residual, const Tensor& group_ends) const {
  Tensor y = context.empty(activation(), {x.rows(), outputs()});
  project(context, x, {.residual = residual}, into(y), group_ends);
  return y;
}

Tensor FrozenLinear::scores(const Context& context, const QuantizedTensor& x) const {
  Tensor y = context.empty(f32, {x.rows(), outputs()});
  project(context, x, {}, into(y));
  return y;
}

bool FrozenLinear::needs_amax() const {
  return is_fp8(format()) && (owner_->calibrating || !owner_->options.calibrated);
}

// Trained models have a few very large activations. A strip's largest is cast exactly, and sets no
// other token's scale, which about halves what the cast costs in loss.
bool FrozenLinear::takes_strips() const {
  return needs_amax() && !owner_->calibrating && groups_ == 1 && !input_->weight->sparse.values;
}

QuantizedTensor FrozenLinear::in_strips(const Context& context, const Tensor& x) const {
  QuantizedTensor result{.data = context.empty(format(), {x.extent(0), inputs()}),
                         .granularity = Granularity::strips};
  allocate_block_scales(context, result, 1);
  block_cast(context, x, {result, owner_->unread}, /*power_of_two=*/false);
  return result;
}

// A product takes blocks from both operands or from neither.
QuantizedTensor FrozenLinear::weight_for(const Context& context, const QuantizedTensor& x) const {
  QuantizedTensor weight = input_->weight->dense;
  if (x.granularity == Granularity::tensor) return weight;
  weight.inverse_scale = unstack(dequantize(context, {input_->ones, {}, weight.inverse_scale}), 1);
  weight.granularity = Granularity::squares;
  return weight;
}

Destination FrozenLinear::destination(const Context& context, std::int64_t rows) const {
  Destination to = into(context.empty(format(), {rows, inputs()}));
  if (!is_fp8(format())) return to;
  to.tensor.inverse_scale = context.empty(f32, {1});
  to.cast = owner_->calibrating ? input_->cast : owner_->unread;
  to.cast.scale = needs_amax() ? Tensor() : input_->cast.scale;
  return to;
}

}  // namespace octile
