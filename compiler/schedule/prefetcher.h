#pragma once

#include <optional>

#include "octile/compiler/schedule/stream.h"

namespace octile::schedule {

// The stream of every other target: the consumer starts each copy itself, as many steps ahead as
// there are spare stages. With one stage this is a plain loop.
class Prefetcher final : public Stream {
 public:
  // Starts the copies of one step. Steps come in order.
  using Fill = std::function<void(ir::Value step, const std::vector<ir::SharedTile>& tiles)>;

  // Without `fill`, the copies are the feeds'.
  Prefetcher(ir::Builder& k, StageBuffers buffers, Fill fill = {})
      : k_(k), buffers_(std::move(buffers)), fill_(std::move(fill)) {}

  // Starts a work tile. `alone` promises that no other stream copies until its last step is
  // acquired, which lets a wait leave the newer copies in flight.
  void open(ir::Value steps, bool alone);

  std::vector<ir::SharedTile> acquire() override;
  void release() override {}  // the next acquire joins the warps before it reuses a stage

  // The two halves of `acquire`, for a stream that is alone and has a spare stage. A product can
  // start between them, and then runs while the copies are issued. Before `refill`, every warp must
  // have finished with the stage before.
  std::vector<ir::SharedTile> await();
  void refill() const;

 private:
  void copy(ir::Value step) const;
  void finish_reading() const;

  ir::Builder& k_;
  StageBuffers buffers_;
  Fill fill_;
  ir::Value steps_;
  std::optional<ir::Variable> step_;
  bool alone_ = false;
};

}  // namespace octile::schedule
