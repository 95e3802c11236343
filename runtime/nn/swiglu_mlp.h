#pragma once

#include "octile/runtime/nn/layer_norm_mlp.h"

namespace octile {

// fc2(silu(gate) * up), where fc1(norm(x)) is `hidden` columns of gate and then as many of up.
class SwigluMlp : public LayerNormMlp {
 public:
  SwigluMlp(const Scope& scope, int width, int hidden, bool residual = false)
      : LayerNormMlp(scope, width, {hidden, ops::Activation::silu().gated()}, residual) {}
};

}  // namespace octile
