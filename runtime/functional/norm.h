#pragma once

#include "octile/runtime/tensor/context.h"
#include "octile/runtime/tensor/quantized.h"

namespace octile {

struct RowStatistics {
  Tensor mean, inverse_deviation;  // f32 [rows]
};
// With no `bias` it is RMSNorm, which has no mean.
RowStatistics layer_norm(const Context& context, const Tensor& x, const Tensor& gain,
                         const Tensor& bias, float epsilon, Destination y);

struct LayerNormGradients {
  Tensor d_gain, d_bias;  // added to
};
// Returns the gradient of `x`, plus `d_residual` if it is given.
Tensor layer_norm_backward(const Context& context, const Tensor& d_y, const Tensor& x,
                           const Tensor& gain, const RowStatistics& statistics,
                           const LayerNormGradients& gradients, const Tensor& d_residual = {});

}  // namespace octile
