#pragma once

#include <cstdint>

#include "octile/ops/cross_entropy.h"
#include "octile/runtime/functional/epilogue.h"
#include "octile/runtime/functional/permutation.h"
#include "octile/runtime/tensor/context.h"
#include "octile/runtime/tensor/quantized.h"

namespace octile {

struct LossOptions {
  std::int64_t first = 0;  // the target of the first row of logits
  float weight = 1;
  Destination gradient;  // of the logits, if it is wanted: in FP8, or over the logits themselves
  bool masked = false;   // as in ops::CrossEntropy
  ops::LogitTransform transform;
  Tensor count;      // f32 [1]: with `masked`, divides `weight` in place of the number of targets
  Tensor real_rows;  // of the logits, as in QuantizedTensor
  bool zeroes_padding = false;  // of the gradient, for a reader that does not skip it
};
void add_cross_entropy(const Context& context, const Tensor& logits, const Tensor& targets,
                       const Tensor& loss, const LossOptions& options = {});

struct LogitsGradient {
  QuantizedTensor unscaled;
  EpilogueSteps scale_rows;
};
// The same for the logits x * weight^T, but with no pass over them: see ops/linear_cross_entropy.h.
// The operands are BF16, or FP8 with one scale each, and there is no soft cap. It scales the rows
// of a BF16 `x` in place, so that the weight's gradient is the product of those and `unscaled`.
// Sums are atomic.
LogitsGradient add_linear_cross_entropy(const Context& context, QuantizedTensor x,
                                        const QuantizedTensor& weight, const Tensor& targets,
                                        const Tensor& loss, LossOptions options);

// Moves the tokens that have a target to the front. ops::GatherTargets describes the members.
struct GatheredTargets {
  Permutation permutation;
  Tensor targets, count, real_rows;
};
GatheredTargets gather_targets(const Context& context, const Tensor& targets, std::int64_t tokens,
                               std::int64_t chunk);

}  // namespace octile
