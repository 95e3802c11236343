#pragma once

#include <optional>

#include "octile/runtime/functional/loss.h"
#include "octile/runtime/nn/layer_norm.h"
#include "octile/runtime/nn/linear.h"

namespace octile {

struct HeadOptions {
  bool fp8 = false;                       // if the scope's precision is
  std::int64_t logits_at_once = 1 << 28;  // a chunk has at most so many, or one token
  bool masked_targets = false;            // the loss is the mean over those that are not negative
  // A smaller chunk's loss takes less time than the launches that fuse it into the product.
  std::int64_t fewest_logits_to_fuse = 1 << 25;
  bool norm = true;  // or else the input has been through the final norm already
};

// The final norm, the projection to the vocabulary and the cross-entropy. It takes the tokens in
// chunks, each of which goes forward and backward at once, so the logits never exist in full.
// Tokens whose targets are masked get no logits at all.
class LanguageHead {
 public:
  // `weight` is [vocabulary, width].
  LanguageHead(const Scope& scope, Parameter& weight, ops::LogitTransform transform,
               const HeadOptions& options);

  // Adds `weight` times the mean loss to `loss`. In training, returns the gradient of `x`.
  // `count` is as in LossOptions.
  Tensor add_loss(const Context& context, Mode mode, const Tensor& x, const Tensor& targets,
                  const Tensor& loss, float weight, const Tensor& count = {}) const;
  // f32 [tokens, vocabulary].
  [[nodiscard]] Tensor logits(const Context& context, const Tensor& x) const;
  // What their product reads.
  [[nodiscard]] QuantizedTensor operand(const Context& context, const Tensor& x) const;

 private:
  // Adds a chunk's loss. In training, `x` is overwritten by its gradient.
  void score(const Context& context, Mode mode, const Tensor& x, const Tensor& targets,
             const Tensor& loss, LossOptions options) const;
  // The same in training, with the softmax in the product's epilogue.
  void score_in_product(const Context& context, const Tensor& x, const Tensor& targets,
                        const Tensor& loss, const LossOptions& options) const;
  [[nodiscard]] bool fuses_loss(const Context& context, std::int64_t tokens) const;

  std::optional<LayerNorm> norm_;
  Parameter* weight_;
  Linear projection_;
  ops::LogitTransform transform_;
  std::int64_t chunk_, fewest_logits_to_fuse_;
  bool masked_;
};

}  // namespace octile
