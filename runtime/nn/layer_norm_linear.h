#pragma once

#include "octile/runtime/nn/input_norm.h"

namespace octile {

// A LayerNorm, "norm", that writes the operand of a Linear directly.
class LayerNormLinear {
 public:
  using Saved = InputNorm::Saved;

  LayerNormLinear(const Scope& scope, int inputs, int outputs,
                  std::string_view linear_name = "linear");

  [[nodiscard]] Forward<Saved> forward(const Context& context, Mode mode, const Tensor& x) const;
  // Adds `d_residual` to the input's gradient if it is given.
  [[nodiscard]] Tensor backward(const Context& context, Saved saved, const Tensor& d_y,
                                const Tensor& d_residual = {}) const;

  // The same in parts, as in Linear.
  [[nodiscard]] Saved project(const Context& context, Mode mode, const Tensor& x,
                              const Epilogue& epilogue, const Destination& y) const;
  [[nodiscard]] Tensor backpropagate(const Context& context, Saved saved, QuantizedTensor d_y,
                                     const Tensor& d_residual) const;
  [[nodiscard]] const Linear& linear() const { return linear_; }

 private:
  InputNorm norm_;
  Linear linear_;
};

}  // namespace octile
