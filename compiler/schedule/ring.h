#pragma once

#include <optional>

#include "octile/compiler/schedule/stream.h"

namespace octile::schedule {

// The stream of targets with TMA: a producer role fills stages by TMA, and two barriers a stage say
// when it is full and when it is empty again.
class Ring final : public Stream {
 public:
  // Each stage is used by `readers` logical threads of each program. The barriers may go round in
  // more `slots` than there are stages, if that is a multiple.
  Ring(ir::Builder& k, const std::string& name, StageBuffers buffers, int readers, int slots);

  // Each role calls this first, and keeps its own place in the ring.
  void enter();
  // For the producer: waits for an empty stage and starts its copies.
  void fill(ir::Value step, ir::Value steps);
  [[nodiscard]] bool has_invariant_feed() const;
  // For the producer, before any fill: fills the stages with a work tile's first steps, and returns
  // how many. The invariant feeds go first, since they need not wait for the kernel before.
  [[nodiscard]] ir::Value fill_early(ir::Value steps);
  // The longest of the feeds', and the prefetches that they stand for, in a work tile of `steps`
  // steps.
  [[nodiscard]] int prefetch_distance() const;
  void start_prefetching(ir::Value steps) const;
  // For a consumer: passes over stages that another one reads.
  void skip(ir::Value count);

  std::vector<ir::SharedTile> acquire() override;
  void release() override;

 private:
  struct Cursor {
    ir::Variable slot, parity;
  };

  void advance(const Cursor& cursor) const;
  [[nodiscard]] std::vector<ir::SharedTile> tiles_of(ir::Value slot) const;
  void wait_until_empty() const;
  // Runs `body` with the parts of the slot's tiles that TMA must fill.
  void with_destinations(ir::Value slot,
                         const std::function<void(const std::vector<ir::SharedTile>&)>& body) const;
  void expect(ir::Value slot, const std::vector<ir::SharedTile>& tiles) const;
  void load(std::size_t feed, const ir::SharedTile& tile, ir::Value slot, ir::Value step) const;
  void zero_one_row_feed() const;
  void prefetch(ir::Value step) const;
  [[nodiscard]] std::vector<Feed::Box> own_share(const Feed& feed, const ir::SharedTile& tile,
                                                 ir::Value step) const;

  ir::Builder& k_;
  StageBuffers buffers_;
  int slots_;
  int sharers_;  // the programs whose producers write into each stage
  ir::Barriers full_, empty_;
  std::optional<Cursor> next_, oldest_;
  std::optional<std::size_t> one_row_feed_;  // from fill_early() on
};

}  // namespace octile::schedule
