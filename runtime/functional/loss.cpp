#include "octile/runtime/functional/loss.h"

#include "octile/compiler/support/error.h"
#include "octile/ops/cross_entropy.h"
#include "octile/runtime/functional/elementwise.h"
#include "octile/runtime/functional/operands.h"

namespace octile {

void add_cross_entropy(const Context& context, const Tensor& logits, const Tensor& targets,
                       const Tensor& loss, const LossOptions& options) {
  require(options.first + logits.extent(0) <= targets.size(),
          "{} rows of logits, from target {} on, need more than the {} targets", logits.extent(0),
          options.first, targets.size());
  const QuantizedTensor& gradient = options.gradient.tensor;
  const bool to_fp8 = gradient.data && is_fp8(gradient.element());
  require(to_fp8 || !gradient.data || gradient.data.data() == logits.data(),
          "the logits' gradient must be FP8, or take their place");
  context.run(ops::CrossEntropy{row_bucket(logits), columns_of(logits), logits.element(),
                                static_cast<bool>(gradient.data), to_fp8 ? gradient.element() : f32,
                                options.masked, options.transform},
              with_output({{"logits", logits},
                           {"targets", targets},
                           {"first", options.first},
                           {"weight", options.weight},
                           {"loss", loss}},
                          options.gradient));
  if (gradient.transposed) transpose(context, gradient.data, gradient.transposed);
}

}  // namespace octile
