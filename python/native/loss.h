#pragma once

#include "python/native/arguments.h"

namespace octile::python {

// Replies with the loss and, in training, the gradients of `x` and of a `weight` that is not
// frozen.
void run_linear_cross_entropy(const Context& context, const Arguments& arguments, Reply& reply);
// Multiplies `gradient`, an f32 matrix, by `factor`, f32 [1]. A factor of 1 costs no pass over it.
void run_scale_gradient(const Context& context, const Arguments& arguments, Reply& reply);

}  // namespace octile::python
