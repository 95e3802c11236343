#include "octile/compiler/schedule/ring.h"

#include <algorithm>

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/support/error.h"

namespace octile::schedule {

using namespace ir;

namespace {

Value has_one_row(const Feed& feed) { return feed.tensor.extent(0) == 1; }

std::optional<std::size_t> find_one_row_feed(const std::vector<Feed>& feeds) {
  const auto found = std::ranges::find_if(feeds, &Feed::may_be_one_row);
  if (found == feeds.end()) return {};
  require(!found->multicast && !found->half_stride, "a feed of one row must be copied whole");
  return found - feeds.begin();
}

}  // namespace

Ring::Ring(Builder& k, const std::string& name, StageBuffers buffers, int readers, int slots)
    : k_(k),
      buffers_(std::move(buffers)),
      slots_(slots),
      sharers_(std::ranges::any_of(buffers_.feeds(), &Feed::multicast) ? k.kernel().cluster : 1),
      full_(k.barriers(name + "_full", slots_, 1)),
      empty_(k.barriers(name + "_empty", slots_, readers * sharers_)) {}

void Ring::enter() {
  next_ = {k_.variable(0), k_.variable(0)};
  oldest_ = {k_.variable(0), k_.variable(0)};
}

void Ring::advance(const Cursor& cursor) const {
  const Value following = cursor.slot + 1;
  const Value wraps = slots_ == 1 ? k_.constant(true) : following == slots_;
  cursor.slot.set(select(wraps, 0, following));
  cursor.parity.set(cursor.parity ^ cast(i32, wraps));
}

std::vector<SharedTile> Ring::tiles_of(Value slot) const {
  return buffers_.tiles(slots_ == buffers_.stages() ? slot : slot % buffers_.stages());
}

// For the release of the slot that last had the next one's stage.
void Ring::wait_until_empty() const {
  if (slots_ == buffers_.stages()) return k_.wait(empty_[next_->slot], next_->parity ^ 1);
  const Value earlier = next_->slot - buffers_.stages();
  const Value wraps = earlier < 0;
  k_.wait(empty_[select(wraps, earlier + slots_, earlier)], next_->parity ^ cast(i32, wraps));
}

void Ring::with_destinations(
    Value slot, const std::function<void(const std::vector<SharedTile>&)>& body) const {
  const std::vector<SharedTile> whole = tiles_of(slot);
  if (!one_row_feed_) return body(whole);
  std::vector<SharedTile> trimmed = whole;
  trimmed[*one_row_feed_] = whole[*one_row_feed_].rows(0, 1);
  k_.when(
      has_one_row(buffers_.feeds()[*one_row_feed_]), [&] { body(trimmed); }, [&] { body(whole); });
}

void Ring::zero_one_row_feed() const {
  if (!one_row_feed_) return;
  const Feed& feed = buffers_.feeds()[*one_row_feed_];
  k_.when(has_one_row(feed), [&] {
    k_.loop(0, buffers_.stages(), 1, [&](Value stage) {
      buffers_.tiles(stage)[*one_row_feed_].store(k_.full({feed.tensor.element(), feed.tile}, 0));
    });
    k_.fence_async();
    k_.sync();
  });
}

void Ring::expect(Value slot, const std::vector<SharedTile>& tiles) const {
  int bytes = 0;
  for (const SharedTile& tile : tiles) bytes += tile.bytes();
  k_.arrive(full_[slot], bytes);
}

void Ring::load(std::size_t feed, const SharedTile& tile, Value slot, Value step) const {
  const Feed& from = buffers_.feeds()[feed];
  for (const auto& [at, part] : own_share(from, tile, step)) {
    k_.bulk_load(from.tensor, at, part, full_[slot], from.multicast && sharers_ > 1);
  }
}

void Ring::fill(Value step, Value steps) {
  const Value slot = next_->slot.get();
  wait_until_empty();
  with_destinations(slot, [&](const std::vector<SharedTile>& tiles) {
    expect(slot, tiles);
    for (std::size_t feed = 0; feed < tiles.size(); ++feed) load(feed, tiles[feed], slot, step);
  });
  // Memory would fall idle while the prefetched steps are read from L2, so as much again follows
  // it. A prefetch past the tensor's end is very slow.
  if (const int ahead = prefetch_distance(); ahead > 0) {
    k_.when(step < minimum(steps - ahead, ahead), [&] { prefetch(step + ahead); });
  }
  advance(*next_);
}

bool Ring::has_invariant_feed() const {
  return std::ranges::any_of(buffers_.feeds(), &Global::is_invariant, &Feed::tensor);
}

Value Ring::fill_early(Value steps) {
  const std::vector<Feed>& feeds = buffers_.feeds();
  one_row_feed_ = find_one_row_feed(feeds);
  const Value count = minimum(steps, buffers_.stages());
  const auto load_feeds = [&](bool invariant) {
    k_.loop(0, count, 1, [&](Value step) {
      with_destinations(step, [&](const std::vector<SharedTile>& tiles) {
        if (invariant) expect(step, tiles);
        for (std::size_t feed = 0; feed < feeds.size(); ++feed) {
          if (feeds[feed].tensor.is_invariant() == invariant) load(feed, tiles[feed], step, step);
        }
      });
    });
  };
  load_feeds(/*invariant=*/true);
  zero_one_row_feed();
  load_feeds(/*invariant=*/false);
  skip(count);
  return count;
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
  const Value position = next_->slot + count;
  next_->slot.set(position % slots_);
  next_->parity.set(next_->parity ^ (position / slots_ & 1));
  oldest_->slot.set(next_->slot);
}

std::vector<SharedTile> Ring::acquire() {
  const Value slot = next_->slot.get();
  k_.wait(full_[slot], next_->parity);
  advance(*next_);
  return tiles_of(slot);
}

void Ring::release() {
  const BarrierSlot barrier = empty_[oldest_->slot];
  if (sharers_ > 1) {
    k_.arrive_in_cluster(barrier);
  } else {
    k_.arrive(barrier);
  }
  advance(*oldest_);
}

}  // namespace octile::schedule
