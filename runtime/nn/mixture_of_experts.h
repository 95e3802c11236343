#pragma once

#include "octile/runtime/functional/permutation.h"
#include "octile/runtime/functional/routing.h"
#include "octile/runtime/nn/gelu_linear.h"
#include "octile/runtime/nn/layer_norm.h"

namespace octile {

struct Experts {
  int count = 0;
  int top_k = 2;  // how many of them each token goes to
};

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
    GeluLinear::Saved fc2;
    Tensor outputs;  // of the experts, before they are weighted
  };

  // With `residual`, the input is added to the output.
  MixtureOfExperts(const Scope& scope, int width, int hidden, Experts experts,
                   bool residual = false);

  [[nodiscard]] Forward<Saved> forward(const Context& context, Mode mode, const Tensor& x) const;
  // `d_balance` is the weight of the load-balancing loss in the objective.
  [[nodiscard]] Tensor backward(const Context& context, Saved saved, const Tensor& d_y,
                                float d_balance) const;

 private:
  Experts experts_;
  LayerNorm norm_;
  Linear router_, fc1_;
  GeluLinear fc2_;
  bool residual_;
};

}  // namespace octile
