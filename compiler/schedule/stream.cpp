#include "octile/compiler/schedule/stream.h"

#include <fmt/core.h>

#include <map>

#include "octile/compiler/ir/functions.h"

#include <algorithm>

namespace octile::schedule {

using namespace ir;

std::vector<Feed::Box> Feed::boxes(const SharedTile& whole, Value step) const {
  const Index upper = origin(step);
  if (!half_stride) return {{upper, whole}};
  Index lower = upper;
  lower[lower.size() - 2] = lower[lower.size() - 2] + *half_stride;
  const int half = tile.rows / 2;
  return {{upper, whole.rows(0, half)}, {lower, whole.rows(half, half)}};
}

StageBuffers::StageBuffers(Builder& k, const std::string& name, int stages, std::vector<Feed> feeds)
    : stages_(stages), feeds_(std::move(feeds)) {
  std::map<ParameterId, int> uses;
  for (const Feed& feed : feeds_) {
    const int earlier = uses[feed.tensor.id()]++;
    buffers_.push_back(
        k.shared(fmt::format("{}{}_{}", name, earlier == 0 ? "" : std::to_string(earlier),
                             feed.tensor.name()),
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
