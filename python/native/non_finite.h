#pragma once

#include <vector>

#include "octile/runtime/tensor/context.h"

namespace octile::python {

struct Gradients {
  Tensor input;
  Tensor vectors;                // f32 and packed; undefined if the layer has none
  std::vector<Tensor> matrices;  // f32 or BF16; undefined for one that is frozen
};

// A cast to FP8 turns an infinity into an ordinary number, and raises a flag. PyTorch looks only at
// gradients, so this fills with NaN those that the infinity would have reached: all of them after a
// backward cast, and the matrices' after a forward one. The flags are i32 [1].
void propagate_non_finite(const Context& context, const Tensor& forward_flag,
                          const Tensor& backward_flag, const Gradients& gradients);

}  // namespace octile::python
