#include "octile/runtime/functional/token.h"

#include "octile/ops/token_operand.h"
#include "octile/runtime/functional/operands.h"

namespace octile {
namespace {

ops::TokenFormat token_format(const Destination& y) {
  return {y.tensor.element(), is_fp8(y.tensor.element()) && !y.cast.scale};
}

}  // namespace

void token_operand(const Context& context, const Tensor& x, const Prologue& prologue,
                   const Destination& y) {
  ops::StepList activation;
  if (prologue.activation) activation.append(prologue.activation->step());
  context.run(ops::TokenOperand{token_format(y), static_cast<int>(y.tensor.columns()), x.element(),
                                static_cast<bool>(prologue.gain), prologue.gain && !prologue.bias,
                                activation},
              with_output({{"x", x},
                           {"gain", prologue.gain},
                           {"bias", prologue.bias},
                           {"epsilon", prologue.epsilon}},
                          y));
}

}  // namespace octile
