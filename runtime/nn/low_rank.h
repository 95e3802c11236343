#pragma once

#include "octile/runtime/nn/layer.h"

namespace octile {

// LoRA's update to a Linear's weight is scale * up * down, with `down` [rank, inputs] and `up`
// [outputs, rank]. These are its products with that Linear's own operands, which may be FP8. The
// factors are in the activation type.
class LowRankProducts {
 public:
  struct Gradients {
    Tensor down, up;  // f32
    bool accumulate;
  };

  // The scope's recipe must be without_history().
  explicit LowRankProducts(const Scope& scope, float scale = 1);

  // scale * x * down^T
  [[nodiscard]] Tensor project(const Context& context, const QuantizedTensor& x,
                               const Tensor& down) const;
  // Takes what project() gave, and returns the gradient of x * down^T.
  Tensor backward(const Context& context, const QuantizedTensor& x, const Tensor& projected,
                  const Tensor& up, const QuantizedTensor& d_y, const Gradients& gradients) const;

 private:
  Quantizer input_, factor_, gradient_;
  DType activation_;
  float scale_;
};

// `up` starts at zero, and then grows too fast for a history of its amax.
Recipe without_history(Recipe recipe);

}  // namespace octile
