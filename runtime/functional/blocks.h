#pragma once

#include <functional>

#include "octile/runtime/tensor/context.h"
#include "octile/runtime/tensor/quantized.h"

// Matrices that are stacks of smaller ones, and FP8 with a scale for each block.
namespace octile {

// [groups * rows, columns] as [groups, rows, columns], and a vector as [groups, size].
Tensor unstack(const Tensor& stacked, std::int64_t groups);
// The transpose of a stack, [columns, groups * rows], as [groups, columns, rows].
Tensor unstack_transposed(const Tensor& transposed, std::int64_t groups);

// Gives `x`, which has its elements and its block shape, room for its inverse scales. No 2-D block
// crosses from one of the stack's `groups` matrices into the next.
void allocate_block_scales(const Context& context, QuantizedTensor& x, std::int64_t groups);
// Whether the blocks also lie on one regular grid over the whole stack.
bool blocks_tile_the_stack(const QuantizedTensor& x);

// Adds to `column_sums` if it is given.
void block_cast(const Context& context, const Tensor& x, const Destination& y,
                const Tensor& column_sums = {});
// For a kernel whose tiles cannot hold `y`'s blocks: has it write a wide matrix, and casts that.
void write_then_block_cast(const Context& context, const Destination& y,
                           const std::function<void(const Destination&)>& write);

// Gives the last group all the spare rows, so that a grouped product leaves no row unwritten for
// a cast to find.
void extend_last_group(const Context& context, const Tensor& group_ends, std::int64_t rows);

// `column_sums` is a stack of one vector for each group.
void add_group_sums(const Context& context, const Tensor& x, const Tensor& group_ends,
                    const Tensor& column_sums);

}  // namespace octile
