#pragma once

#include <functional>
#include <optional>
#include <string>

#include "octile/compiler/ir/builder.h"

namespace octile::schedule {

// A stream in reverse, for targets with TMA. Each consumer stages f32 tiles in shared memory, and a
// store warp of its own adds them to a tensor. Unlike with a TileWriter, the consumer's warps never
// wait for each other or for the copy to be issued, which counts when tiles leave at every step.
class Sink {
 public:
  // Where a consumer's tile goes. They are numbered from the start of the work tile.
  using Origin = std::function<ir::Index(ir::Value consumer, ir::Value number)>;

  Sink(ir::Builder& k, const ir::Global& tensor, ir::Shape tile, int tiles_per_step, Origin origin,
       int consumers);

  // A consumer and its store warp each call this first.
  void enter(ir::Value consumer);

  // For a consumer, which must put every tile of its work tiles, in order.
  void put(ir::Value tile) const;
  // The same in two halves, with a fence_async between them that may serve other stores too.
  void stage(ir::Value tile) const;
  void commit() const;

  // For a store warp: sends all the tiles of a work tile.
  void send(ir::Value steps) const;

 private:
  ir::Builder& k_;
  ir::Global tensor_;
  int tiles_per_step_;
  Origin origin_;
  ir::Shared staged_;
  ir::Barriers full_, empty_;
  ir::Value consumer_;
  std::optional<ir::Variable> parity_;
};

}  // namespace octile::schedule
