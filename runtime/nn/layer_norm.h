#pragma once

#include "octile/runtime/functional/norm.h"
#include "octile/runtime/functional/token.h"
#include "octile/runtime/nn/layer.h"

namespace octile {

// RMSNorm, if the scope's style says so.
class LayerNorm {
 public:
  struct Saved {
    Tensor input;
    RowStatistics statistics;
  };

  LayerNorm(const Scope& scope, int width) : LayerNorm(scope, width, scope.style().norm_epsilon) {}
  LayerNorm(const Scope& scope, int width, float epsilon);

  [[nodiscard]] Forward<Saved> forward(const Context& context, const Tensor& x) const;
  [[nodiscard]] Saved forward_into(const Context& context, const Tensor& x,
                                   const Destination& y) const;
  void forward_again(const Context& context, const Saved& saved, const Destination& y) const;
  // The same, for a Linear to apply on the way in.
  [[nodiscard]] Prologue as_prologue() const;

  // Adds `d_residual` to the input's gradient if it is given.
  [[nodiscard]] Tensor backward(const Context& context, const Saved& saved, const Tensor& d_y,
                                const Tensor& d_residual = {}) const;

 private:
  Parameter* gain_;
  Parameter* bias_;
  float epsilon_;
};

}  // namespace octile
