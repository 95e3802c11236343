#pragma once

#include "octile/compiler/interpreter/tile.h"
#include "octile/compiler/ir/operations.h"

namespace octile::interpreter {

// Both take whole tiles, and combine their lanes in the same order on every processor.
void reduce(ir::Combiner combiner, const Window& input, const Window& output);
void scan(int axis, const Window& input, const Window& output);

}  // namespace octile::interpreter
