#include "octile/compiler/schedule/ring.h"

#include <algorithm>

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/support/error.h"

namespace octile::schedule {

using namespace ir;

Ring::Ring(Builder& k, const std::string& name, StageBuffers buffers, int readers)
    : k_(k),
      buffers_(std::move(buffers)),
      sharers_(std::ranges::any_of(buffers_.feeds(), &Feed::multicast) ? k.kernel().cluster : 1),
      full_(k.barriers(name + "_full", buffers_.stages(), 1)),
      empty_(k.barriers(name + "_empty", buffers_.stages(), readers * sharers_)) {}

void Ring::enter() {
  next_ = {k_.variable(0), k_.variable(0)};
  oldest_ = {k_.variable(0), k_.variable(0)};
}

void Ring::advance(const Cursor& cursor) const {
  const Value following = cursor.stage + 1;
  const Value wraps = buffers_.stages() == 1 ? k_.constant(true) : following == buffers_.stages();
  cursor.stage.set(select(wraps, 0, following));
  cursor.parity.set(cursor.parity ^ cast(i32, wraps));
}

void Ring::fill(Value step, Value steps) {
  const Value stage = next_->stage.get();
  const std::vector<SharedTile> tiles = buffers_.tiles(stage);
  int bytes = 0;
  for (const SharedTile& tile : tiles) bytes += tile.bytes();

  k_.wait(empty_[stage], next_->parity ^ 1);
  k_.arrive(full_[stage], bytes);
  for (std::size_t i = 0; i < tiles.size(); ++i) {
    const Feed& feed = buffers_.feeds()[i];
    for (const auto& [at, tile] : own_share(feed, tiles[i], step)) {
      k_.bulk_load(feed.tensor, at, tile, full_[stage], feed.multicast && sharers_ > 1);
    }
  }
  // Memory would fall idle while the prefetched steps are read from L2, so as much again follows
  // it. A prefetch past the tensor's end is very slow.
  if (const int ahead = prefetch_distance(); ahead > 0) {
    k_.when(step < minimum(steps - ahead, ahead), [&] { prefetch(step + ahead); });
  }
  advance(*next_);
}

// Under multicast, each program fetches its share of the rows for all.
std::vector<Feed::Box> Ring::own_share(const Feed& feed, const SharedTile& tile, Value step) const {
  if (!feed.multicast || sharers_ == 1) return feed.boxes(tile, step);
  require(!feed.half_stride || sharers_ == 2, "a tile in two halves suits no cluster of {}",
          sharers_);
  Index at = feed.origin(step);
  const int share = feed.tile.rows / sharers_;
  const Value first = k_.cluster_rank() * share;
  at[at.size() - 2] =
      at[at.size() - 2] + (feed.half_stride ? k_.cluster_rank() * *feed.half_stride : first);
  return {{at, tile.rows(first, share)}};
}

int Ring::prefetch_distance() const {
  return std::ranges::max(buffers_.feeds(), {}, &Feed::prefetch_distance).prefetch_distance;
}

void Ring::start_prefetching(Value steps) const {
  k_.loop(0, minimum(steps, prefetch_distance()), 1, [&](Value step) { prefetch(step); });
}

void Ring::prefetch(Value step) const {
  const std::vector<SharedTile> tiles = buffers_.tiles(0);
  for (std::size_t i = 0; i < tiles.size(); ++i) {
    const Feed& feed = buffers_.feeds()[i];
    if (feed.prefetch_distance == 0) continue;
    for (const auto& [at, tile] : own_share(feed, tiles[i], step)) {
      k_.bulk_prefetch(feed.tensor, at, tile);
    }
  }
}

void Ring::skip(Value count) {
  const Value position = next_->stage + count;
  next_->stage.set(position % buffers_.stages());
  next_->parity.set(next_->parity ^ (position / buffers_.stages() & 1));
  oldest_->stage.set(next_->stage);
}

std::vector<SharedTile> Ring::acquire() {
  const Value stage = next_->stage.get();
  k_.wait(full_[stage], next_->parity);
  advance(*next_);
  return buffers_.tiles(stage);
}

void Ring::release() {
  const BarrierSlot barrier = empty_[oldest_->stage];
  if (sharers_ > 1) {
    k_.arrive_in_cluster(barrier);
  } else {
    k_.arrive(barrier);
  }
  advance(*oldest_);
}

}  // namespace octile::schedule
