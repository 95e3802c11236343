#pragma once

#include <cstdint>
#include <vector>

#include "octile/runtime/tensor/context.h"
#include "octile/runtime/tensor/quantized.h"

// The plain ops as functions on tensors. The headers in ops/ say exactly what each computes.
namespace octile {

// Whether sums must come out the same on every run. The interpreter's always do.
bool needs_fixed_order(const Context& context);

// Adds the arguments that name `y` as an ops::MatrixOutput.
std::vector<Named> with_output(std::vector<Named> arguments, const Destination& y);

// Also adds to `column_sums` if it is given.
void cast(const Context& context, const Tensor& x, const Destination& y,
          const Tensor& column_sums = {});
// In f32.
Tensor dequantize(const Context& context, const QuantizedTensor& x);
void transpose(const Context& context, const Tensor& x, const Tensor& y);
void add_column_sums(const Context& context, const Tensor& x, const Tensor& column_sums);

struct CurrentScale {
  Tensor amax, scale;  // f32 [1]
};
CurrentScale current_scale(const Context& context, const Tensor& x, DType format);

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

// Throws InputError if a sequence of `length` tokens is too long.
void require_within_context(std::int64_t length, std::int64_t positions);
// Returns [batch * length, width]. The table of positions is optional. They count from
// `first_position`, i32 [1], if that is given.
Tensor embed(const Context& context, const Tensor& tokens, const Tensor& token_table,
             const Tensor& position_table, DType element, const Tensor& first_position = {});
void embed_backward(const Context& context, const Tensor& tokens, const Tensor& d_y,
                    const Tensor& d_token_table, const Tensor& d_position_table);

void gelu(const Context& context, const Tensor& x, const Destination& y);
Tensor gelu_backward(const Context& context, const Tensor& d_y, const Tensor& x);

// silu(the first half of each row) * its second half.
void swiglu(const Context& context, const Tensor& x, const Destination& y);
Tensor swiglu_backward(const Context& context, const Tensor& d_y, const Tensor& x);

struct LossOptions {
  std::int64_t first = 0;  // the target of the first row of logits
  float weight = 1;
  Destination gradient;  // of the logits, if it is wanted: in FP8, or over the logits themselves
  bool masked = false;   // as in ops::CrossEntropy
};
void add_cross_entropy(const Context& context, const Tensor& logits, const Tensor& targets,
                       const Tensor& loss, const LossOptions& options = {});

// Returns an f32 matrix whose elements add up to the matrices' sum of squares.
Tensor partial_sums_of_squares(const Context& context,
                               const std::vector<QuantizedTensor>& matrices);

struct NormalDraws {
  float mean = 0, deviation = 1;
  std::uint64_t seed = 0;
  std::int64_t offset = 0;
};
// Fills a vector or a matrix.
void fill_random(const Context& context, const Tensor& y, const NormalDraws& draws);

}  // namespace octile
