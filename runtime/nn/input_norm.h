#pragma once

#include <optional>

#include "octile/runtime/nn/layer_norm.h"
#include "octile/runtime/nn/linear.h"

namespace octile {

// The way into a sublayer's first Linear: a norm, "norm", that writes the operand directly, or in
// a block with no such norm, only the cast.
class InputNorm {
 public:
  struct Saved {
    LayerNorm::Saved norm;
    QuantizedTensor linear;  // unless the backward pass makes it again
  };

  InputNorm(const Scope& scope, int width, bool has_norm = true);

  // The operand of `linear`.
  [[nodiscard]] QuantizedTensor forward(const Context& context, Mode mode, const Tensor& x,
                                        const Linear& linear, Saved& saved) const;
  // Takes `d_y` back through `linear` and the norm, and adds `d_residual` if it is given.
  [[nodiscard]] Tensor backward(const Context& context, Saved saved, const Linear& linear,
                                QuantizedTensor d_y, const Tensor& d_residual) const;

 private:
  [[nodiscard]] QuantizedTensor transposed_operand(const Context& context, const Linear& linear,
                                                   const LayerNorm::Saved& saved) const;

  std::optional<LayerNorm> norm_;
  bool lean_;
};

}  // namespace octile
