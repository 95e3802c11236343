#include "octile/compiler/schedule/tile_scheduler.h"

#include <algorithm>

#include "octile/compiler/ir/functions.h"

namespace octile::schedule {

using namespace ir;

PersistentScheduler::PersistentScheduler(Builder& k, const Target& target, const WorkTiles& tiles,
                                         const Operand& run)
    : run_(run.resolve(k)) {
  const int size = k.kernel().cluster;
  const Value runs = ceil_div(tiles.bound.value_or(tiles.count), run);
  // Only a producer warp gains by staying: it loads the next work tile during this one's epilogue.
  const int resident = std::max(target.multiprocessors / size, 1);
  k.grid((target.has(Feature::tma) ? minimum(runs, resident) : runs) * size);

  cluster_ = k.program_id(0) / size;
  clusters_ = k.program_count(0) / size;
  const Value dealt = ceil_div(ceil_div(tiles.count, run) - cluster_, clusters_) * run;
  // The very last run may be short.
  rounds_ = select(run_ == 1, dealt, dealt - maximum(work_tile(dealt - 1) + 1 - tiles.count, 0));
}

Value PersistentScheduler::work_tile(Value round) const {
  return (round / run_ * clusters_ + cluster_) * run_ + round % run_;
}

GridPosition grouped_raster(Value index, Value rows, Value columns, int band) {
  const Value top = index / (columns * band) * band;
  const Value inside = index - top * columns;
  const Value height = minimum(rows - top, band);
  const Value column = inside / height;
  return {top + inside - column * height, column};
}

Value zigzag(Value index, Value count) {
  return select((index & 1) == 0, count - 1 - (index >> 1), index >> 1);
}

}  // namespace octile::schedule
