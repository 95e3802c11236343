#include "octile/compiler/schedule/stream.h"

#include <fmt/core.h>

#include <algorithm>

namespace octile::schedule {

using namespace ir;

StageBuffers::StageBuffers(Builder& k, const std::string& name, int stages, std::vector<Feed> feeds)
    : stages_(stages), feeds_(std::move(feeds)) {
  for (Feed& feed : feeds_) {
    feed.prefetch_distance = std::max(feed.prefetch_distance, feed.head_start);
    buffers_.push_back(k.shared(fmt::format("{}_{}", name, feed.tensor.name()),
                                {feed.tensor.element(), feed.tile}, stages));
  }
}

std::vector<SharedTile> StageBuffers::tiles(const Operand& stage) const {
  std::vector<SharedTile> tiles;
  tiles.reserve(buffers_.size());
  for (const Shared& buffer : buffers_) tiles.push_back(buffer[stage]);
  return tiles;
}

}  // namespace octile::schedule
