#pragma once

#include "octile/runtime/tensor/context.h"
#include "octile/runtime/tensor/quantized.h"

// Casts, and activations that cast as they write. The headers in ops/ say exactly what each does.
namespace octile {

// Also adds to `column_sums` if it is given.
void cast(const Context& context, const Tensor& x, const Destination& y,
          const Tensor& column_sums = {});
// In f32.
Tensor dequantize(const Context& context, const QuantizedTensor& x);
void transpose(const Context& context, const Tensor& x, const Tensor& y);

void gelu(const Context& context, const Tensor& x, const Destination& y);
Tensor gelu_backward(const Context& context, const Tensor& d_y, const Tensor& x);

// silu(the first half of each row) * its second half.
void swiglu(const Context& context, const Tensor& x, const Destination& y);
Tensor swiglu_backward(const Context& context, const Tensor& d_y, const Tensor& x);

}  // namespace octile
