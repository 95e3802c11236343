#pragma once

#include <vector>

#include "octile/runtime/tensor/context.h"
#include "octile/runtime/tensor/quantized.h"

namespace octile {

void add_column_sums(const Context& context, const Tensor& x, const Tensor& column_sums);

struct CurrentScale {
  Tensor amax, scale;  // f32 [1]
};
CurrentScale current_scale(const Context& context, const Tensor& x, DType format);

// Returns an f32 matrix whose elements add up to the matrices' sum of squares.
Tensor partial_sums_of_squares(const Context& context,
                               const std::vector<QuantizedTensor>& matrices);

}  // namespace octile
