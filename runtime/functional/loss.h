#pragma once

#include <cstdint>

#include "octile/ops/cross_entropy.h"
#include "octile/runtime/tensor/context.h"
#include "octile/runtime/tensor/quantized.h"

namespace octile {

struct LossOptions {
  std::int64_t first = 0;  // the target of the first row of logits
  float weight = 1;
  Destination gradient;  // of the logits, if it is wanted: in FP8, or over the logits themselves
  bool masked = false;   // as in ops::CrossEntropy
  ops::LogitTransform transform;
};
void add_cross_entropy(const Context& context, const Tensor& logits, const Tensor& targets,
                       const Tensor& loss, const LossOptions& options = {});

}  // namespace octile
