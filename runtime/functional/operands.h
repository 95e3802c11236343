#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "octile/runtime/tensor/context.h"
#include "octile/runtime/tensor/quantized.h"

// What the functions on tensors share, as they describe a problem and name its arguments.
namespace octile {

// Whether sums must come out the same on every run. The interpreter's always do.
bool needs_fixed_order(const Context& context);

// What a problem says of `y`'s blocks, if it has any.
ops::BlockScaling block_scaling(const Destination& y);
// Block scales as kernels write them, with a leading axis of matrices. Any others as they are.
Tensor stacked_scales(const Tensor& inverse_scale);
// Adds the arguments that name `y` as an ops::MatrixOutput.
std::vector<Named> with_output(std::vector<Named> arguments, const Destination& y);

// Throws InputError if the tensor is no matrix.
int columns_of(const Tensor& matrix, std::string_view name = "an operand");
int row_bucket(const Tensor& matrix);
// Kernels mask what lies outside each tensor, so a mismatch would pass silently.
void require_rows(std::string_view name, const Tensor& tensor, std::int64_t rows);

Tensor empty_like(const Context& context, const Tensor& matrix);
// A matrix as it is, and a vector as one row.
Tensor as_matrix(const Tensor& x);

}  // namespace octile
