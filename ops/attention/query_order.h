#pragma once

#include "octile/ops/attention/work_tiles.h"

// Internal: the order in which the backward pass takes a block of keys past the queries.
namespace octile::ops::attention {

struct KeyTile : WorkTile {
  Blocks queries;
  ir::Value descends;  // through the full blocks
  ir::Value steps;
};

struct QueryBlock {
  ir::Value head, first;
};

// Every step reads a block of Q and of dO, and adds to one of dQ. Those come from the L2 cache only
// if the other programs of the same heads want them at about the same time.
//
// Steps come in laps, each of which starts with its partial blocks. Ordinarily a lap is one head of
// the group. Under a causal mask, programs would then drift apart by whole heads. So there a lap
// takes each block in all the heads, and long work tiles descend from the last query, side by side.
// The short ones that follow them start at different times, but each just where the others have
// ascended to.
class QueryOrder {
 public:
  QueryOrder(const AttentionShape& shape, const Config& config);

  [[nodiscard]] KeyTile of(const WorkTile& tile, const Blocks& queries) const;

  // In one pass.
  [[nodiscard]] int laps() const { return group_ / heads_in_lap_; }
  // How many steps of a lap so many blocks take.
  [[nodiscard]] ir::Value steps(ir::Value blocks) const;

  [[nodiscard]] QueryBlock at(const KeyTile& tile, ir::Value lap, ir::Value step) const;
  // Counting from the start of the work tile.
  [[nodiscard]] QueryBlock at(const KeyTile& tile, ir::Value step) const;

 private:
  int group_, passes_;
  bool converges_, paired_;
  int heads_in_lap_;
};

}  // namespace octile::ops::attention
