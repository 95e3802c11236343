#pragma once

#include "octile/runtime/nn/gelu_linear.h"
#include "octile/runtime/nn/layer_norm_linear.h"

namespace octile {

// fc2(gelu(fc1(norm(x)))). GELU and its gradient run in the GEMMs' epilogues.
class LayerNormMlp {
 public:
  struct Saved {
    LayerNormLinear::Saved fc1;
    GeluLinear::Saved fc2;
  };

  // With `residual`, the input is added to the output.
  LayerNormMlp(const Scope& scope, int width, int hidden, bool residual = false);

  [[nodiscard]] Forward<Saved> forward(const Context& context, Mode mode, const Tensor& x) const;
  [[nodiscard]] Tensor backward(const Context& context, Saved saved, const Tensor& d_y) const;

 private:
  LayerNormLinear fc1_;
  GeluLinear fc2_;
  bool residual_;
};

}  // namespace octile
