#pragma once

#include "octile/compiler/nvptx/values.h"

namespace octile::nvptx {

// Computes an elementwise value in fewer instructions and registers than one for each element, if
// the values that it is made from show a way.
std::optional<Tile> apply_peephole(Values& values, const Threads& threads, ir::ValueId id,
                                   const LayoutPointer& layout);

}  // namespace octile::nvptx
