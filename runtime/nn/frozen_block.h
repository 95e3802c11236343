#pragma once

#include <optional>

#include "octile/runtime/models/gpt_config.h"
#include "octile/runtime/nn/frozen_linear.h"

namespace octile {

// What attention knows of the rows that it is given.
struct Past {
  Sequences sequences;
  Tensor cache;     // if given, one sequence's keys and values go there: see ops::AttentionDecode
  Tensor position;  // if given, the one row follows that many in the cache; else rows start at 0
};

// A TransformerLayer for inference alone, with the same parameters.
class FrozenBlock {
 public:
  // `frequencies` is undefined unless positions are rotary.
  FrozenBlock(const FrozenScope& scope, const GptConfig& config, Tensor frequencies);

  [[nodiscard]] Tensor forward(const Context& context, const Tensor& x, const Past& past) const;

 private:
  [[nodiscard]] QuantizedTensor attend(const Context& context, const Tensor& qkv,
                                       const Past& past) const;
  [[nodiscard]] Tensor mlp(const Context& context, const QuantizedTensor& x, const Tensor& residual,
                           const Tensor& group_ends = {}) const;
  [[nodiscard]] Tensor mixture(const Context& context, const Tensor& x) const;

  GptConfig config_;
  Tensor frequencies_;
  bool fp8_attention_;
  Prologue attention_norm_;
  FrozenLinear qkv_, projection_;
  Prologue mlp_norm_;
  std::optional<FrozenLinear> router_;
  FrozenLinear fc1_, fc2_;
};

}  // namespace octile
