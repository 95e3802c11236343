#pragma once

#include "octile/runtime/functional/epilogue.h"
#include "octile/runtime/tensor/context.h"
#include "octile/runtime/tensor/quantized.h"

// Casts, and activations that cast as they write. The headers in ops/ say exactly what each does.
namespace octile {

// Also adds to `column_sums` if it is given.
void cast(const Context& context, const Tensor& x, const Destination& y,
          const Tensor& column_sums = {});
// Takes `x` through the steps on its way. `group_ends` is as for a matrix product.
void cast(const Context& context, const Tensor& x, const EpilogueSteps& steps, const Destination& y,
          const Tensor& group_ends = {});
// In f32.
Tensor dequantize(const Context& context, const QuantizedTensor& x);
void transpose(const Context& context, const Tensor& x, const Tensor& y);

void activate(const Context& context, const ops::Activation& activation, const Tensor& x,
              const Destination& y);
// The gradient of `x`, in its type.
Tensor activation_backward(const Context& context, const ops::Activation& activation,
                           const Tensor& d_y, const Tensor& x);

}  // namespace octile
