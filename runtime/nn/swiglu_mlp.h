#pragma once

#include "octile/runtime/nn/layer_norm_linear.h"

namespace octile {

// fc2(silu(gate) * up), where fc1(norm(x)) is `hidden` columns of gate and then as many of up.
class SwigluMlp {
 public:
  struct Saved {
    LayerNormLinear::Saved fc1;
    Tensor gate_and_up;
    QuantizedTensor fc2;  // not with lean memory
  };

  // With `residual`, the input is added to the output.
  SwigluMlp(const Scope& scope, int width, int hidden, bool residual = false);

  [[nodiscard]] Forward<Saved> forward(const Context& context, Mode mode, const Tensor& x) const;
  [[nodiscard]] Tensor backward(const Context& context, Saved saved, const Tensor& d_y) const;

 private:
  [[nodiscard]] QuantizedTensor activate(const Context& context, Use use,
                                         const Tensor& gate_and_up) const;

  LayerNormLinear fc1_;
  Linear fc2_;
  bool residual_, lean_;
};

}  // namespace octile
