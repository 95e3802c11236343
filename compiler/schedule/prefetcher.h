#pragma once

#include <optional>

#include "octile/compiler/schedule/stream.h"

namespace octile::schedule {

// The stream of every other target: the consumer starts each copy itself, as many steps ahead as
// there are spare stages. With one stage this is a plain loop.
class Prefetcher final : public Stream {
 public:
  Prefetcher(ir::Builder& k, StageBuffers buffers) : k_(k), buffers_(std::move(buffers)) {}

  // Starts a work tile. `alone` promises that no other stream copies until its last step is
  // acquired, which lets a wait leave the newer copies in flight.
  void open(ir::Value steps, bool alone);

  std::vector<ir::SharedTile> acquire() override;
  void release() override {}  // the next acquire joins the warps before it reuses a stage

 private:
  void copy(ir::Value step) const;
  void finish_reading() const;

  ir::Builder& k_;
  StageBuffers buffers_;
  ir::Value steps_;
  std::optional<ir::Variable> step_;
  bool alone_ = false;
};

}  // namespace octile::schedule
