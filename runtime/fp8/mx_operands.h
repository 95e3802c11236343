#pragma once

#include <string_view>

#include "octile/runtime/fp8/scaling_state.h"
#include "octile/runtime/functional/mx.h"

namespace octile {

// Rounds the BF16 operands of one Linear's products as a microscaled recipe says. Blocks run along
// the K dimension, so each product rounds the originals for itself.
class MxOperands {
 public:
  struct Pair {
    QuantizedTensor a, b;
  };

  // Leaves operands as they are.
  MxOperands() = default;
  // The Linear's name gives it random draws of its own.
  MxOperands(const ScalingState& scaling, std::string_view name);

  // Each takes and gives the two operands in the order of its function in functional/matmul.h.
  [[nodiscard]] Pair for_forward(const Context& context, const QuantizedTensor& x,
                                 const QuantizedTensor& weight) const;
  [[nodiscard]] Pair for_input_gradient(const Context& context, const QuantizedTensor& d_y,
                                        const QuantizedTensor& weight) const;
  [[nodiscard]] Pair for_weight_gradient(const Context& context, const QuantizedTensor& d_y,
                                         const QuantizedTensor& x) const;

  // Of inputs and weights.
  [[nodiscard]] MxFormat format() const;

 private:
  [[nodiscard]] MxRounding of_weight(MxBlocks blocks) const;
  [[nodiscard]] MxRounding of_gradient(MxBlocks blocks) const;

  const ScalingState* scaling_ = nullptr;
  std::uint32_t stream_ = 0;
};

}  // namespace octile
