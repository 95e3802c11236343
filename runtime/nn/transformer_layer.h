#pragma once

#include <variant>

#include "octile/runtime/nn/mixture_of_experts.h"
#include "octile/runtime/nn/residual.h"
#include "octile/runtime/nn/self_attention.h"
#include "octile/runtime/nn/swiglu_mlp.h"

namespace octile {

// The one block, for training, evaluation and decoding: attention, and then an MLP or a mixture of
// experts, each added to its input.
class TransformerLayer {
 public:
  struct Saved {
    SelfAttention::Saved attention;
    std::variant<LayerNormMlp::Saved, MixtureOfExperts::Saved> mlp;
    Residual::Saved attention_residual, mlp_residual;
  };

  // The spec's RoPE is left to the caller, who gives its frequencies to forward().
  TransformerLayer(const Scope& scope, int width, const BlockSpec& spec)
      : TransformerLayer(scope, width, spec, Tensor()) {}
  // GPT-2's block.
  TransformerLayer(const Scope& scope, int width, int hidden, AttentionHeads heads,
                   Experts experts = {});
  // Llama's, with RoPE of these frequencies.
  TransformerLayer(const Scope& scope, const Tensor& frequencies, int width, int hidden,
                   AttentionHeads heads);

  // `token_weights` are for a mixture's load-balancing loss.
  [[nodiscard]] Forward<Saved> forward(const Context& context, Mode mode, const Tensor& x,
                                       Sequences sequences, const Rope& rope = {},
                                       const KvCache& cache = {},
                                       const Tensor& token_weights = {}) const;
  // `d_balance` is the weight of a mixture's load-balancing loss in the objective.
  [[nodiscard]] Tensor backward(const Context& context, Saved saved, Tensor d_y,
                                float d_balance = 0) const;

 private:
  using FeedForward = std::variant<LayerNormMlp, MixtureOfExperts>;

  TransformerLayer(const Scope& scope, int width, const BlockSpec& spec, const Tensor& frequencies);
  static FeedForward feed_forward(const Scope& scope, int width, const BlockSpec& spec);

  SelfAttention attention_;
  Residual attention_residual_;
  FeedForward mlp_;
  Residual mlp_residual_;
};

}  // namespace octile
