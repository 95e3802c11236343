#pragma once

#include "octile/compiler/ir/builder.h"
#include "octile/compiler/ir/target.h"

namespace octile::schedule {

// Assigns numbered work tiles to the clusters of a persistent kernel, `run` consecutive ones at a
// time, and sets the grid.
class PersistentScheduler {
 public:
  struct WorkTiles {
    ir::Value count;
    std::optional<ir::Value> bound;  // known at launch, if the count is not
  };

  PersistentScheduler(ir::Builder& k, const Target& target, const WorkTiles& tiles,
                      const ir::Operand& run = 1);

  // How many work tiles this program gets, and which is its `round`th.
  [[nodiscard]] ir::Value rounds() const { return rounds_; }
  [[nodiscard]] ir::Value work_tile(ir::Value round) const;

  // The names of release 0.1.
  using Jobs = WorkTiles;
  [[nodiscard]] ir::Value job(ir::Value round) const { return work_tile(round); }

 private:
  ir::Value run_, cluster_, clusters_, rounds_;
};

struct GridPosition {
  ir::Value row, column;
};

// Walks a grid in bands of `band` rows, column by column, so that the tiles in flight share
// operands in the L2 cache.
GridPosition grouped_raster(ir::Value index, ir::Value rows, ir::Value columns, int band);

// count - 1, 0, count - 2, 1...: when work grows with position, each pair costs the same.
ir::Value zigzag(ir::Value index, ir::Value count);

// The names of release 0.1.
using Deal = PersistentScheduler;
inline GridPosition banded(ir::Value index, ir::Value rows, ir::Value columns, int band) {
  return grouped_raster(index, rows, columns, band);
}

}  // namespace octile::schedule
