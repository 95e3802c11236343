#pragma once

#include "octile/runtime/nn/layer_norm_mlp.h"
#include "octile/runtime/nn/self_attention.h"

namespace octile {

// A pre-norm block: h = x + attention(x), y = h + mlp(h).
class TransformerLayer {
 public:
  struct Saved {
    SelfAttention::Saved attention;
    LayerNormMlp::Saved mlp;
  };

  TransformerLayer(const Scope& scope, int width, int hidden, int heads);

  [[nodiscard]] Forward<Saved> forward(const Context& context, Mode mode, const Tensor& x,
                                       Sequences sequences) const;
  [[nodiscard]] Tensor backward(const Context& context, Saved saved, Tensor d_y) const;

 private:
  SelfAttention attention_;
  LayerNormMlp mlp_;
};

}  // namespace octile
