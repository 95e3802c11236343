#pragma once

#include "octile/runtime/functional/attention.h"
#include "octile/runtime/tensor/context.h"
#include "octile/runtime/tensor/quantized.h"

namespace octile {

struct RowStatistics {
  Tensor mean, inverse_deviation;  // f32 [rows]
};
// With no `bias` it is RMSNorm, which has no mean.
RowStatistics layer_norm(const Context& context, const Tensor& x, const Tensor& gain,
                         const Tensor& bias, float epsilon, Destination y);
// The same result from the statistics that it returned, in either orientation.
void normalize(const Context& context, const Tensor& x, const RowStatistics& statistics,
               const Tensor& gain, const Tensor& bias, const Destination& y);

struct LayerNormGradients {
  Tensor d_gain, d_bias;  // added to
};
// Returns the gradient of `x`, plus `d_residual` if it is given.
Tensor layer_norm_backward(const Context& context, const Tensor& d_y, const Tensor& x,
                           const Tensor& gain, const RowStatistics& statistics,
                           const LayerNormGradients& gradients, const Tensor& d_residual = {});

// The RMSNorms of the queries and the keys that begin each row of `qkv`: see ops::QkNormShape.
// The gains' width says whether they are for each head or across the heads.
struct QkNormGains {
  Tensor queries, keys;
};

// In place. If `input` is given, it gets the queries and keys as they were.
void qk_norm(const Context& context, const Tensor& qkv, AttentionHeads heads,
             const QkNormGains& gains, float epsilon, const Tensor& input = {});
// In place on `d_qkv`. Adds to `d_gains`.
void qk_norm_backward(const Context& context, const Tensor& d_qkv, AttentionHeads heads,
                      const QkNormGains& gains, float epsilon, const Tensor& input,
                      const QkNormGains& d_gains);

}  // namespace octile
