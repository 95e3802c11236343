#pragma once

#include "octile/runtime/tensor/context.h"
#include "octile/runtime/tensor/quantized.h"

// Matrices that are stacks of smaller ones, and FP8 with a scale for each block.
namespace octile {

// [groups * rows, columns] as [groups, rows, columns], and a vector as [groups, size].
Tensor unstack(const Tensor& stacked, std::int64_t groups);
// The transpose of a stack, [columns, groups * rows], as [groups, columns, rows].
Tensor unstack_transposed(const Tensor& transposed, std::int64_t groups);

// Gives `x`, which has its elements and its granularity, room for its inverse scales. No square
// crosses from one of the stack's `groups` matrices into the next.
void allocate_block_scales(const Context& context, QuantizedTensor& x, std::int64_t groups);

// Of `y.cast`, only `non_finite` is used. Adds to `column_sums` if it is given.
void block_cast(const Context& context, const Tensor& x, const Destination& y, bool power_of_two,
                const Tensor& column_sums = {});

// Gives the last group all the spare rows, so that a grouped product leaves no row unwritten for
// a cast to find.
void extend_last_group(const Context& context, const Tensor& group_ends, std::int64_t rows);

// `column_sums` is a stack of one vector for each group.
void add_group_sums(const Context& context, const Tensor& x, const Tensor& group_ends,
                    const Tensor& column_sums);

}  // namespace octile
