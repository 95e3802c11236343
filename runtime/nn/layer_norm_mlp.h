#pragma once

#include "octile/runtime/nn/input_norm.h"
#include "octile/runtime/nn/layer_norm_linear.h"
#include "octile/runtime/nn/mlp.h"

namespace octile {

// fc2(activation(fc1(norm(x)))). With `residual`, the input is added to the output.
class LayerNormMlp {
 public:
  struct Saved {
    InputNorm::Saved fc1;
    Mlp::Saved fc2;
  };

  // With tanh GELU.
  LayerNormMlp(const Scope& scope, int width, int hidden, bool residual = false)
      : LayerNormMlp(scope, width, MlpSpec{hidden}, residual) {}
  LayerNormMlp(const Scope& scope, int width, const MlpSpec& spec, bool residual = false,
               bool has_norm = true);

  [[nodiscard]] Forward<Saved> forward(const Context& context, Mode mode, const Tensor& x) const;
  // Without `residual`, adds `d_residual` to the input's gradient if it is given.
  [[nodiscard]] Tensor backward(const Context& context, Saved saved, const Tensor& d_y,
                                const Tensor& d_residual = {}) const;

 private:
  InputNorm norm_;
  Mlp mlp_;
  bool residual_;
};

}  // namespace octile
