#pragma once

#include <map>
#include <vector>

#include "octile/compiler/ir/builder.h"
#include "octile/compiler/ir/target.h"

namespace octile::schedule {

// Sends one consumer's results to global memory. With TMA they leave through shared
// memory, while the consumer works on; elsewhere they are ordinary stores.
class TileWriter {
 public:
  // Each tile of a flush gets `depth` tiles of shared memory for each consumer.
  TileWriter(ir::Builder& k, const Target& target, ir::Value consumer, int consumers, int depth);
  // Ordinary stores on every target, for a plain kernel.
  explicit TileWriter(ir::Builder& k) : TileWriter(k, Target::cpu(), k.constant(0), 1, 1) {}

  // Each flush takes the same number of tiles for a tensor, always of the same shape.
  void store(const ir::Global& tensor, const ir::Index& at, ir::Value tile);
  void add(const ir::Global& tensor, const ir::Index& at, ir::Value tile);
  void flush();
  // Must come before the consumer ends.
  void drain() const;

 private:
  struct Entry {
    ir::Global tensor;
    ir::Index at;
    ir::Value tile;
    bool adds;
  };

  ir::SharedTile staging(const Entry& entry);

  ir::Builder& k_;
  bool staged_;
  ir::Value consumer_;
  int consumers_, depth_;
  ir::Variable slot_;
  std::vector<Entry> entries_;
  std::map<std::pair<ir::ParameterId, int>, ir::Shared> buffers_;  // by tensor and its tile
};

}  // namespace octile::schedule
