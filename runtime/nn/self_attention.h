#pragma once

#include "octile/runtime/functional/attention.h"
#include "octile/runtime/nn/layer_norm_linear.h"

namespace octile {

// Throws InputError unless attention can split `width` into `heads`.
void require_valid_heads(int width, AttentionHeads heads);

// projection(causal attention(qkv(norm(x)))). Attention itself runs in the activation type.
class SelfAttention {
 public:
  struct Saved {
    Sequences sequences;
    LayerNormLinear::Saved input;
    Tensor qkv;
    AttentionResult attention;
    Linear::Saved projection;
  };

  // With `residual`, the input is added to the output. With `frequencies`, from a Rotary, the
  // queries and keys are turned by their positions.
  SelfAttention(const Scope& scope, int width, AttentionHeads heads, bool residual = false,
                Tensor frequencies = {});

  [[nodiscard]] Forward<Saved> forward(const Context& context, Mode mode, const Tensor& x,
                                       Sequences sequences) const;
  [[nodiscard]] Tensor backward(const Context& context, Saved saved, const Tensor& d_y) const;

 private:
  AttentionHeads heads_;
  LayerNormLinear qkv_;
  Linear projection_;
  Tensor frequencies_;
  bool residual_, lean_;
};

}  // namespace octile
