#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "octile/compiler/ir/builder.h"

namespace octile::schedule {

// One tensor's part of each stage of a stream.
struct Feed {
  ir::Global tensor;
  ir::Shape tile;
  std::function<ir::Index(ir::Value step)> origin;
  bool multicast = false;  // every program of the cluster wants the same tile
  // Steps of the first work tile that TMA brings into L2 while the kernel before is still running.
  // The feeds of one stream that have any all get the longest.
  int prefetch_distance = 0;
  int head_start = 0;  // its name in release 0.1; the larger of the two counts
  // If given, the tile's lower half starts so many of the tensor's rows after its upper half.
  std::optional<ir::Value> half_stride;
  // Internal: a hint that the matrix often has one row, for a whole tile that starts at row 0
  // beside an invariant feed. TMA is slow at filling in the zeros below it, so they are then
  // written once.
  bool may_be_one_row = false;

  // One copy into a tile.
  struct Box {
    ir::Index at;
    ir::SharedTile tile;
  };
  // The copies that fill a tile.
  [[nodiscard]] std::vector<Box> boxes(const ir::SharedTile& whole, ir::Value step) const;
};

// Tiles that arrive in shared memory, in order, ahead of their use.
class Stream {
 public:
  virtual ~Stream() = default;

  // Waits for the next stage, and returns its tiles in the order of the feeds. They may be used
  // until the stage is released or the next one is acquired, but a pending mma may outlast that
  // acquire.
  virtual std::vector<ir::SharedTile> acquire() = 0;
  // Gives back the oldest stage that is still held.
  virtual void release() = 0;
};

// A stage's tiles, for a structured binding.
template <std::size_t N>
std::array<ir::SharedTile, N> unpack(const std::vector<ir::SharedTile>& tiles) {
  return [&]<std::size_t... I>(std::index_sequence<I...>) {
    return std::array{tiles.at(I)...};
  }(std::make_index_sequence<N>());
}

// The shared buffers behind a stream.
class StageBuffers {
 public:
  StageBuffers(ir::Builder& k, const std::string& name, int stages, std::vector<Feed> feeds);

  [[nodiscard]] int stages() const { return stages_; }
  [[nodiscard]] const std::vector<Feed>& feeds() const { return feeds_; }
  [[nodiscard]] std::vector<ir::SharedTile> tiles(const ir::Operand& stage) const;

 private:
  int stages_;
  std::vector<Feed> feeds_;
  std::vector<ir::Shared> buffers_;
};

}  // namespace octile::schedule
