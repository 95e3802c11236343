#pragma once

#include "octile/compiler/nvptx/threads.h"

// An FP8 tile in the accumulator's layout has only two bytes side by side in each thread. Shuffles
// regroup them into the whole words that the tensor cores and stmatrix take.
namespace octile::nvptx {

// Whether `tile` is such a tile, of whole blocks of 16 rows a warp by 32 columns.
bool is_byte_fragments(const Tile& tile);

// The same tile in RegisterLayout::byte_operand.
Tile to_byte_operand(const Threads& threads, const Tile& tile);

// A word for each 8 columns, in which the lane that had row g has rows 2g and 2g + 1 of its two
// columns. Transposing 16-bit pairs then transposes the bytes.
Regs pair_rows(const Threads& threads, const Tile& tile);

}  // namespace octile::nvptx
