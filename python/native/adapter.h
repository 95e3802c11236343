#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "octile/runtime/nn/low_rank.h"
#include "octile/runtime/nn/weight_policy.h"
#include "python/native/split_matrix.h"

// LoRA. An update is added to its frozen weight as that is cast, so the forward product and the
// input's gradient cost what they do without it. Only the factors' gradients take narrow products.
namespace octile::python {

// One update, for one forward pass and the backward passes from it.
class Adapter {
 public:
  // It copies the factors. `sink` is as ScalingState::borrow() takes it.
  Adapter(const Context& context, const LowRankUpdate& given, Precision precision, Recipe recipe,
          const Tensor& sink);

  [[nodiscard]] const LowRankUpdate& update() const { return update_; }
  // Both take the operands of the weight's own products.
  void forward(const Context& context, const QuantizedTensor& x);
  void backward(const Context& context, const QuantizedTensor& x, const QuantizedTensor& d_y);
  // In f32.
  [[nodiscard]] LowRankUpdate take_gradients() { return take(gradients_); }

 private:
  Parameters no_parameters_;
  ScalingState scaling_;
  Scope scope_;
  LowRankProducts products_;
  LowRankUpdate update_, gradients_;
  Tensor projected_;  // x * down^T
};

// Trainable weights, but for those that have an adapter.
class AdaptedWeights final : public WeightPolicy {
 public:
  // Has an entry for each Linear, in the order in which they are made, or no entries at all.
  std::deque<std::optional<Adapter>> adapters;
  // For weights in BF16, whose gradients autograd would round to it in a pass of its own.
  bool has_bf16_gradients = false;

  [[nodiscard]] std::shared_ptr<const LinearWeight> make(const Scope& scope,
                                                         const Request& request) override;

 private:
  std::size_t made_ = 0;
};

}  // namespace octile::python
