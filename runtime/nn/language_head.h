#pragma once

#include "octile/runtime/nn/layer_norm.h"
#include "octile/runtime/nn/linear.h"

namespace octile {

// The final norm, the projection to the vocabulary and the cross-entropy. It takes the tokens in
// chunks, each of which goes forward and backward at once, so the logits never exist in full.
class LanguageHead {
 public:
  // `weight` is [vocabulary, width]. A chunk has at most `logits_at_once` logits, or one token.
  // With `masked_targets`, the loss is the mean over the targets that are not negative.
  LanguageHead(const Scope& scope, Parameter& weight, std::int64_t logits_at_once,
               bool masked_targets = false);

  // Adds `weight` times the mean loss to `loss`. In training, returns the gradient of `x`.
  Tensor add_loss(const Context& context, Mode mode, const Tensor& x, const Tensor& targets,
                  const Tensor& loss, float weight) const;
  // f32 [tokens, vocabulary].
  [[nodiscard]] Tensor logits(const Context& context, const Tensor& x) const;

 private:
  LayerNorm norm_;
  Linear projection_;
  std::int64_t chunk_;
  bool masked_;
};

}  // namespace octile
