#include "octile/runtime/nn/inference_linear.h"

#include "octile/compiler/support/error.h"
#include "octile/ops/epilogue/built_in.h"
#include "octile/runtime/functional/blocks.h"
#include "octile/runtime/functional/elementwise.h"
#include "octile/runtime/functional/reductions.h"
#include "octile/runtime/functional/token.h"

namespace octile {

// Calibration needs the amax, which those kernels do not record.
bool InferenceLinear::has_token_kernels(std::int64_t rows) const {
  return rows == 1 ? !owner_->calibrating : takes_blocks() && inputs() % k1x128.columns == 0;
}

QuantizedTensor InferenceLinear::quantize(const Context& context, Use /*use*/,
                                          const Tensor& x) const {
  if (takes_blocks()) {
    const Destination to = in_blocks(context, x.extent(0));
    block_cast(context, x, to);
    return to.tensor;
  }
  Destination to = destination(context, x.extent(0));
  if (needs_amax()) to.cast.scale = current_scale(context, x, format()).scale;
  cast(context, x, to);
  return to.tensor;
}

QuantizedTensor InferenceLinear::produce(const Context& context, Use use, std::int64_t rows,
                                         const Producer& producer) const {
  if (!needs_amax()) {
    const Destination to = destination(context, rows);
    producer(to);
    return to.tensor;
  }
  const Tensor wide = context.empty(activation_type(owner_->options.precision), {rows, inputs()});
  producer(into(wide));
  if (!has_token_kernels(rows)) return quantize(context, use, wide);
  return produce_tokens(context, rows,
                        [&](const Destination& to) { token_operand(context, wide, {}, to); });
}

QuantizedTensor InferenceLinear::produce_tokens(const Context& context, std::int64_t rows,
                                                const Producer& producer) const {
  const Destination to = rows == 1 ? destination(context, 1) : in_blocks(context, rows);
  producer(to);
  return to.tensor;
}

void InferenceLinear::multiply(const Context& context, Mode /*mode*/, const QuantizedTensor& x,
                               const Epilogue& epilogue, const Destination& y,
                               const Groups& groups) const {
  invariant(!epilogue.update.left, "inference merges an update into its weight");
  if (owner_->observer) owner_->observer(held_->name, x.data);
  const SparseMatrix& sparse = held_->weight->sparse;
  if (sparse.values) return linear_forward(context, x, sparse, epilogue, y);
  const Tensor& scales = held_->weight->channel_scales;
  const EpilogueSteps scaling =
      scales ? EpilogueSteps(ops::built_in::column_scales(), {scales}) : EpilogueSteps();
  const Epilogue steps = scaling | all_steps(epilogue);
  const PackedMatrix& packed = held_->weight->packed;
  if (packed.words) return linear_forward(context, x, packed, steps, y, groups);
  linear_forward(context, x, held_->weight->dense, steps, y, groups);
}

bool InferenceLinear::needs_amax() const {
  return is_fp8(format()) && (owner_->calibrating || !owner_->options.calibrated);
}

// Trained models have a few very large activations. A block's largest is cast exactly, and sets no
// other token's scale, which about halves what the cast costs in loss.
bool InferenceLinear::takes_blocks() const {
  return needs_amax() && !owner_->calibrating && groups_ == 1 && !held_->weight->sparse.values;
}

Destination InferenceLinear::in_blocks(const Context& context, std::int64_t rows) const {
  QuantizedTensor result{.data = context.empty(format(), {rows, inputs()}), .granularity = k1x128};
  allocate_block_scales(context, result, 1);
  return {result, owner_->unread};
}

Destination InferenceLinear::destination(const Context& context, std::int64_t rows) const {
  Destination to = into(context.empty(format(), {rows, inputs()}));
  if (!is_fp8(format())) return to;
  to.tensor.inverse_scale = context.empty(f32, {1});
  to.cast = owner_->calibrating ? held_->input : owner_->unread;
  to.cast.scale = needs_amax() ? Tensor() : held_->input.scale;
  return to;
}

}  // namespace octile
