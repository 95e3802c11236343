#pragma once

#include "octile/compiler/ir/operations.h"
#include "octile/compiler/nvptx/threads.h"

// Operations in which elements pass between threads.
namespace octile::nvptx {

// The part of `tile` that starts at `origin`, in another layout. Free if each thread already has
// its elements; otherwise they go through shared memory.
Tile relayout(Threads& threads, const Tile& tile, const LayoutPointer& layout,
              Coordinate origin = {});

// Combines along the axes that are 1 in the result's layout.
Tile reduce(Threads& threads, ir::Combiner combiner, const Tile& tile, const LayoutPointer& result);

Tile scan(Threads& threads, const Tile& tile, int axis);

// The elements of `tile` that the i32 `places` name, counting row by row, in the layout of
// `places`. Both move vectors of up to `run` columns, if the places rise by 1 from a multiple of it
// in each such run.
Tile gather(Threads& threads, const Tile& tile, const Tile& places, int run);
Tile reshape(Threads& threads, const Tile& tile, const LayoutPointer& layout, int run);

// Gives every thread the scalar that thread 0 holds.
Reg spread_from_first(Threads& threads, DType type, Reg value);

}  // namespace octile::nvptx
