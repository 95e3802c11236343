#pragma once

#include "octile/ops/cross_entropy.h"
#include "octile/runtime/nn/layer_norm.h"
#include "octile/runtime/nn/linear.h"

namespace octile {

struct HeadOptions {
  bool fp8 = false;                       // if the scope's precision is
  std::int64_t logits_at_once = 1 << 28;  // a chunk has at most so many, or one token
  bool masked_targets = false;            // the loss is the mean over those that are not negative
};

// The final norm, the projection to the vocabulary and the cross-entropy. It takes the tokens in
// chunks, each of which goes forward and backward at once, so the logits never exist in full.
class LanguageHead {
 public:
  // `weight` is [vocabulary, width].
  LanguageHead(const Scope& scope, Parameter& weight, ops::LogitTransform transform,
               const HeadOptions& options);

  // Adds `weight` times the mean loss to `loss`. In training, returns the gradient of `x`.
  Tensor add_loss(const Context& context, Mode mode, const Tensor& x, const Tensor& targets,
                  const Tensor& loss, float weight) const;
  // f32 [tokens, vocabulary].
  [[nodiscard]] Tensor logits(const Context& context, const Tensor& x) const;
  // What their product reads.
  [[nodiscard]] QuantizedTensor operand(const Context& context, const Tensor& x) const;

 private:
  LayerNorm norm_;
  Linear projection_;
  ops::LogitTransform transform_;
  std::int64_t chunk_;
  bool masked_;
};

}  // namespace octile
