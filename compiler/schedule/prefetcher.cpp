#include "octile/compiler/schedule/prefetcher.h"

#include "octile/compiler/ir/functions.h"

namespace octile::schedule {

using namespace ir;

void Prefetcher::copy(Value step) const {
  k_.when(step < steps_, [&] {
    const std::vector<SharedTile> tiles = buffers_.tiles(step % buffers_.stages());
    if (fill_) return fill_(step, tiles);
    for (std::size_t i = 0; i < tiles.size(); ++i) {
      const Feed& feed = buffers_.feeds()[i];
      for (const auto& [at, tile] : feed.boxes(tiles[i], step)) {
        k_.async_load(feed.tensor, at, tile);
      }
    }
  });
  k_.async_commit();
}

void Prefetcher::finish_reading() const {
  k_.mma_wait(0);
  k_.sync();
}

void Prefetcher::open(Value steps, bool alone) {
  steps_ = steps;
  alone_ = alone;
  step_ = k_.variable(0);
  if (buffers_.stages() > 1) finish_reading();
  for (int step = 0; step + 1 < buffers_.stages(); ++step) copy(k_.constant(step));
}

std::vector<SharedTile> Prefetcher::acquire() {
  const int stages = buffers_.stages();
  const Value step = step_->get();
  step_->set(step + 1);
  if (stages == 1) {
    finish_reading();
    copy(step);
    k_.async_wait(0);
    k_.sync();
  } else {
    k_.async_wait(alone_ ? stages - 2 : 0);
    finish_reading();
    copy(step + (stages - 1));
  }
  return buffers_.tiles(step % stages);
}

std::vector<SharedTile> Prefetcher::await() {
  const Value step = step_->get();
  step_->set(step + 1);
  k_.async_wait(buffers_.stages() - 2);
  k_.sync();
  return buffers_.tiles(step % buffers_.stages());
}

void Prefetcher::refill() const { copy(*step_ + (buffers_.stages() - 2)); }

}  // namespace octile::schedule
