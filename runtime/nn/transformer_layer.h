#pragma once

#include <variant>

#include "octile/runtime/nn/layer_norm_mlp.h"
#include "octile/runtime/nn/mixture_of_experts.h"
#include "octile/runtime/nn/self_attention.h"
#include "octile/runtime/nn/swiglu_mlp.h"

namespace octile {

// A pre-norm block: h = x + attention(x), y = h + mlp(h). With experts, the MLP is a mixture.
class TransformerLayer {
 public:
  struct Saved {
    SelfAttention::Saved attention;
    std::variant<LayerNormMlp::Saved, MixtureOfExperts::Saved, SwigluMlp::Saved> mlp;
  };

  TransformerLayer(const Scope& scope, int width, int hidden, AttentionHeads heads,
                   Experts experts = {});
  // With rotary positions of these frequencies, and SwiGLU.
  TransformerLayer(const Scope& scope, const Tensor& frequencies, int width, int hidden,
                   AttentionHeads heads);

  [[nodiscard]] Forward<Saved> forward(const Context& context, Mode mode, const Tensor& x,
                                       Sequences sequences) const;
  // `d_balance` is the weight of a mixture's load-balancing loss in the objective.
  [[nodiscard]] Tensor backward(const Context& context, Saved saved, Tensor d_y,
                                float d_balance = 0) const;

 private:
  using Mlp = std::variant<LayerNormMlp, MixtureOfExperts, SwigluMlp>;

  SelfAttention attention_;
  Mlp mlp_;
};

}  // namespace octile
