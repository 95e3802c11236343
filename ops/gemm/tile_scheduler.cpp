#include "octile/ops/gemm/tile_scheduler.h"

#include <bit>

#include "octile/compiler/ir/functions.h"

namespace octile::ops::gemm {

using namespace ir;

TileScheduler::TileScheduler(Builder& k, const GemmProblem& problem, const Config& config,
                             const Target& target, const Size& size)
    : k_(k),
      problem_(problem),
      config_(config),
      cluster_(config.cluster()),
      layers_(problem.grouped_k ? problem.groups : config.splits),
      rows_(ceil_div(size.m, config.tile.rows * cluster_.rows)),
      columns_(ceil_div(size.n, config.tile.columns * cluster_.columns)),
      steps_(ceil_div(size.k, config.tile_k)),
      real_steps_(steps_) {
  const Value most_tiles = rows_ * columns_ * layers_;
  if (problem.groups > 0) ends_ = k.input("group_ends", i32, {problem.groups}, size_of(i32));
  if (problem.groups_rows()) {
    Value& of_tokens = config.swap.is_needed ? columns_ : rows_;
    const int tokens = config.swap(config.tile).rows * config.swap(cluster_).rows;
    of_tokens = minimum(of_tokens, end_of(problem.groups - 1) / tokens);
  }
  if (problem.skips_m || problem.skips_k) {
    const Value real_rows = maximum(k.input("real_rows", i32, {1}, size_of(i32)).load({0}), 0);
    if (problem.skips_m) {
      rows_ = minimum(rows_, ceil_div(real_rows, config.tile.rows * cluster_.rows));
    } else {
      real_steps_ = minimum(steps_, ceil_div(real_rows, config.tile_k));
      // Adding zeros would still read and write all of `c`.
      if (problem.accumulate && config.splits == 1) rows_ = select(real_rows > 0, rows_, 0);
    }
  }
  scheduler_.emplace(
      k, target, schedule::PersistentScheduler::WorkTiles{rows_ * columns_ * layers_, most_tiles});
}

// Group -1 ends at 0, since it is out of bounds.
Value TileScheduler::end_of(const Operand& group) const {
  const int alignment = problem_.group_alignment;
  return ceil_div(maximum(ends_->load({group}), 0), alignment) * alignment;
}

// A binary search for the number of groups that end at or before `row`.
Value TileScheduler::group_of(Value row) const {
  Value group = k_.constant(0);
  for (int stride = std::bit_floor<unsigned>(problem_.groups - 1); stride > 0; stride /= 2) {
    const Value further = group + stride;
    group = select((further < problem_.groups) & (end_of(further - 1) <= row), further, group);
  }
  return group;
}

void TileScheduler::assign_k_range(WorkTile& work) const {
  const auto boundary = [&](Value layer) {
    return minimum(problem_.grouped_k ? end_of(layer - 1) / config_.tile_k
                                      : layer * ceil_div(real_steps_, layers_),
                   real_steps_);
  };
  const Value first = boundary(work.group);
  const Value count = boundary(work.group + 1) - first;
  // With none of K, one step past the last makes the zeros.
  work.first_step = select(count > 0, first, steps_);
  work.steps = maximum(count, 1);
}

// With few tokens a grouped raster gains nothing, and each division delays the first load.
WorkTile TileScheduler::locate_column_major(Value index) const {
  const Value tile = index / layers_, column = tile / rows_;
  WorkTile work{(tile - column * rows_) * config_.tile.rows, column * config_.part().columns,
                index % layers_};
  assign_k_range(work);
  return work;
}

WorkTile TileScheduler::locate(Value round) const {
  const Value index = scheduler_->work_tile(round);
  if (problem_.b_invariant && problem_.m <= kFewTokens && problem_.groups == 0 &&
      cluster_.size() == 1)
    return locate_column_major(index);
  const Value layer = layers_ == 1 ? k_.constant(0) : index / (rows_ * columns_);
  const auto [row, column] = schedule::grouped_raster(index - layer * rows_ * columns_, rows_,
                                                      columns_, config_.band / cluster_.rows);
  const Value rank = k_.cluster_rank();
  WorkTile work{(row * cluster_.rows + rank % cluster_.rows) * config_.tile.rows,
                (column * cluster_.columns + rank % cluster_.columns) * config_.part().columns,
                layer};
  assign_k_range(work);
  if (problem_.groups_rows()) work.group = group_of(config_.swap(work.row, work.column).first);
  return work;
}

}  // namespace octile::ops::gemm
