#pragma once

#include "octile/runtime/nn/inference_weights.h"

namespace octile {

// As a Quantizer does in training, it decides how its input is cast.
class InferenceLinear final : public LinearWeight {
 public:
  InferenceLinear(const InferenceWeights& owner, const InferenceWeights::HeldLinear& held,
                  int groups)
      : owner_(&owner), held_(&held), groups_(groups) {}

  [[nodiscard]] DType format() const override { return held_->weight->element; }
  [[nodiscard]] bool has_token_kernels(std::int64_t rows) const override;
  [[nodiscard]] int least_group_alignment() const override { return ops::kLeastGroupAlignment; }

  [[nodiscard]] QuantizedTensor quantize(const Context& context, Use use,
                                         const Tensor& x) const override;
  [[nodiscard]] QuantizedTensor produce(const Context& context, Use use, std::int64_t rows,
                                        const Producer& producer) const override;
  [[nodiscard]] QuantizedTensor produce_tokens(const Context& context, std::int64_t rows,
                                               const Producer& producer) const override;
  void multiply(const Context& context, Mode mode, const QuantizedTensor& x,
                const Epilogue& epilogue, const Destination& y,
                const Groups& groups) const override;

 private:
  [[nodiscard]] std::int64_t inputs() const { return held_->weight->source->extents[1]; }
  [[nodiscard]] bool needs_amax() const;
  [[nodiscard]] bool takes_blocks() const;
  [[nodiscard]] Destination in_blocks(const Context& context, std::int64_t rows) const;
  [[nodiscard]] Destination destination(const Context& context, std::int64_t rows) const;

  const InferenceWeights* owner_;
  const InferenceWeights::HeldLinear* held_;
  int groups_;
};

}  // namespace octile
