#pragma once

#include <optional>

#include "octile/compiler/ir/analysis.h"
#include "octile/compiler/nvptx/threads.h"

// Operations in which elements meet those whose places differ by an exclusive or. Each bit of a
// place belongs to the register, the lane or the warp, so it costs nothing, a shuffle, or a pass
// through shared memory.
namespace octile::nvptx {

// If a gather takes each element from its own place exclusive-or a constant, as a sorting network
// and a flip do: that constant.
std::optional<Coordinate> butterfly_distance(const ir::Kernel& kernel, const ir::Facts& facts,
                                             const ir::Gather& gather);
Tile butterfly(Threads& threads, const Tile& tile, Coordinate distance);

Tile butterfly_scan(Threads& threads, const Tile& tile, int axis);

}  // namespace octile::nvptx
