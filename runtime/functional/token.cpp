#include "octile/runtime/functional/token.h"

#include "octile/ops/token_operand.h"
#include "octile/runtime/functional/operands.h"

namespace octile {
namespace {

ops::TokenFormat token_format(const Destination& y) {
  return {y.tensor.element(), is_fp8(y.tensor.element()) && !y.cast.scale && !y.has_blocks()};
}

Tensor by_block(const QuantizedTensor& y) {
  const int block = y.granularity.columns;
  if (y.granularity.is_per_tensor()) return y.data;
  return y.data.strided({y.rows(), y.columns() / block, block}, {y.data.stride(0), block, 1});
}

}  // namespace

void token_operand(const Context& context, const Tensor& x, const Prologue& prologue,
                   const Destination& y) {
  ops::StepList activation;
  if (prologue.activation) activation.append(prologue.activation->step());
  context.run(ops::TokenOperand{token_format(y), static_cast<int>(y.tensor.columns()), x.element(),
                                static_cast<bool>(prologue.gain), prologue.gain && !prologue.bias,
                                activation, block_scaling(y)},
              {{"x", x},
               {"gain", prologue.gain},
               {"bias", prologue.bias},
               {"epsilon", prologue.epsilon},
               {"y", by_block(y.tensor)},
               {"y_scale", y.cast.scale},
               {"y_inverse_scale", y.tensor.inverse_scale}});
}

}  // namespace octile
