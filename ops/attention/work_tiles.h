#pragma once

#include "octile/ops/attention/config.h"
#include "octile/ops/attention/layout.h"

// Internal: attention's tile schedulers.
namespace octile::ops::attention {

// One block of the queries or of the keys, in one head of one sequence. Each of a head's
// `splits` counts as a head.
struct WorkTile {
  Sequence sequence;
  ir::Value head, first;
};

// The work tiles of one program.
struct WorkTiles {
  ir::Value rounds;
  std::function<WorkTile(ir::Value round)> locate;
};

// Shares out the blocks of `side`, and sets the grid.
WorkTiles schedule_work(ir::Builder& k, const AttentionShape& shape, const Config& config,
                        const Target& target, const Layout& layout, Side side);

// What has to run ahead of that for a ragged batch, whose lengths only the device knows: it checks
// them, and lists the blocks that hold real tokens.
Plan list_work(const AttentionShape& shape, const Config& config, Side side);

}  // namespace octile::ops::attention
