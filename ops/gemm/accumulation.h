#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "octile/compiler/ir/builder.h"
#include "octile/ops/mx/format.h"

namespace octile::ops::gemm {

// A rectangle of one consumer's share of the product.
struct Block {
  int row, column;
  ir::Variable sum;
};

using Scaling = std::function<ir::Value(ir::Value product)>;

// One step's operands.
struct OperandTiles {
  ir::SharedTile a, b;  // [M, K] and [K, N]
  // With block scales: fetches those of a block, to be applied once its product is ready.
  std::function<Scaling(const Block&)> scaling;
  std::optional<ir::SharedTile> positions;  // of a sparse `a`
  std::optional<ir::SharedTile> scales;     // of a packed `a`, [M, words]
};

// The loop over K, as an accumulation policy sees it.
struct MainLoop {
  ir::Shape shape;
  ir::Value steps;
  std::function<OperandTiles(ir::Value step)> acquire;
  std::function<void()> release;
  std::function<void()> all_issued;  // the tensor cores are about to fall idle
};

// Leaves the whole sum in the tensor cores, with one step always in flight.
std::vector<Block> accumulate_fast(ir::Builder& k, const MainLoop& loop);

// The same for a sparse `a`. Its positions pass through registers, which a step in flight would
// still be reading.
std::vector<Block> accumulate_sparse(ir::Builder& k, const MainLoop& loop);

// For a packed `a`: one fragment is widened while the tensor cores multiply those before it.
std::vector<Block> accumulate_widened(ir::Builder& k, const MainLoop& loop, const MxFormat& format);

// Adds each step's sum into FP32 registers, since FP8 tensor cores keep only about 14 bits.
// With `overlapped`, one product is added while the next runs, for a second set of registers.
std::vector<Block> accumulate_promoted(ir::Builder& k, const MainLoop& loop, ir::Shape block,
                                       bool overlapped);

// Adds a further product to finished sums, once they are in its units.
void add_product(ir::Builder& k, const std::vector<Block>& blocks,
                 const std::vector<ir::Value>& scales, const ir::SharedTile& a,
                 const ir::SharedTile& b);

}  // namespace octile::ops::gemm
