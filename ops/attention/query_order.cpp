#include "octile/ops/attention/query_order.h"

#include "octile/compiler/ir/functions.h"

namespace octile::ops::attention {

using namespace ir;

QueryOrder::QueryOrder(const AttentionShape& shape, const Config& config)
    : group_(shape.group / config.splits),
      passes_(config.passes),
      converges_(config.converges),
      paired_(config.paired),
      heads_in_lap_(config.converges ? group_ : 1) {}

KeyTile QueryOrder::of(const WorkTile& tile, const Blocks& queries) const {
  const Value is_long = 2 * tile.first < tile.sequence.keys.length;
  return {tile, queries, is_long | !paired_, queries.count * (group_ * passes_)};
}

Value QueryOrder::steps(Value blocks) const { return blocks * heads_in_lap_; }

QueryBlock QueryOrder::at(const KeyTile& tile, Value lap, Value step) const {
  const Blocks& blocks = tile.queries;
  Value block = step / heads_in_lap_;
  if (converges_) {
    const Value mirrored = blocks.count - 1 - (block - blocks.partial);
    block = select(tile.descends & (block >= blocks.partial), mirrored, block);
  }
  return {tile.head * group_ + lap * heads_in_lap_ + step % heads_in_lap_, blocks.start(block)};
}

QueryBlock QueryOrder::at(const KeyTile& tile, Value step) const {
  if (laps() * passes_ == 1) return at(tile, step.builder().constant(0), step);
  const Value length = steps(tile.queries.count), lap = step / length;
  return at(tile, passes_ == 1 ? lap : lap % laps(), step - lap * length);
}

}  // namespace octile::ops::attention
