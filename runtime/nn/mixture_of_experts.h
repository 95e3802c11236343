#pragma once

#include "octile/runtime/functional/permutation.h"
#include "octile/runtime/functional/routing.h"
#include "octile/runtime/nn/layer_norm.h"
#include "octile/runtime/nn/mlp.h"

namespace octile {

// Internal: the multiple of rows that each expert's tokens are padded to.
int group_alignment(Experts experts, std::int64_t tokens, int least = ops::kLeastGroupAlignment);

// Sends each normalised token to the MLPs that a router finds likeliest, and adds up their outputs
// weighted by those probabilities. No token is dropped, and nothing waits for the device. The
// router is never FP8. The experts' `fc1` and `fc2` are stacked as in GroupedLinear.
class MixtureOfExperts {
 public:
  struct Saved {
    LayerNorm::Saved norm;
    Tensor normed;
    Routing routing;  // its `balance` is the load-balancing loss
    Permutation permutation;
    QuantizedTensor fc1;
    Mlp::Saved fc2;
    Tensor outputs;  // of the experts, before they are weighted
  };

  // With `residual`, the input is added to the output. The first has tanh GELU.
  MixtureOfExperts(const Scope& scope, int width, int hidden, Experts experts,
                   bool residual = false)
      : MixtureOfExperts(scope, width, MlpSpec{.hidden = hidden, .experts = experts}, residual) {}
  MixtureOfExperts(const Scope& scope, int width, const MlpSpec& spec, bool residual = false,
                   bool has_norm = true);

  // `token_weights` are those of the load-balancing loss, as route() takes them.
  [[nodiscard]] Forward<Saved> forward(const Context& context, Mode mode, const Tensor& x,
                                       const Tensor& token_weights = {}) const;
  // `d_balance` is the weight of the load-balancing loss in the objective. Without `residual`,
  // adds `d_residual` to the input's gradient if it is given.
  [[nodiscard]] Tensor backward(const Context& context, Saved saved, const Tensor& d_y,
                                float d_balance, const Tensor& d_residual = {}) const;

 private:
  // Each token's gradient at each of its experts, weighted, as `fc2` takes it.
  [[nodiscard]] QuantizedTensor outputs_gradient(const Context& context, const Linear& fc2,
                                                 const Saved& saved, const Tensor& d_y) const;

  Experts experts_;
  std::optional<LayerNorm> norm_;
  Linear router_;
  Mlp mlp_;
  bool residual_, has_biases_;
};

}  // namespace octile
