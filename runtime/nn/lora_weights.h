#pragma once

#include "octile/runtime/nn/layer.h"
#include "octile/runtime/nn/lora_options.h"
#include "octile/runtime/nn/weight_policy.h"

namespace octile {

// The weight policy of LoRA. A Linear's weight is a constant, held only in the type of its
// products, and its adapter's result joins the product in the epilogue. Merging the two instead
// would lose any update that is smaller than a step of FP8.
class LoraWeights final : public WeightPolicy {
 public:
  // With `saves_memory`, an FP8 weight is transposed for each backward pass, and not kept so.
  LoraWeights(LoraOptions options, const Recipe& recipe, bool saves_memory);

  [[nodiscard]] std::shared_ptr<const LinearWeight> make(const Scope& scope,
                                                         const Request& request) override;
  // Once the layers are built: makes constants of all but the adapters.
  void freeze_rest(const Context& context, Parameters& parameters, DType activation);

 private:
  LoraOptions options_;
  bool saves_memory_;
  ScalingState scaling_;  // of what has no use for a history
};

}  // namespace octile
