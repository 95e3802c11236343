#pragma once

#include <functional>
#include <vector>

#include "octile/compiler/schedule/stream.h"

namespace octile::ops::gemm {

// A rectangle of one consumer's share of the product.
struct Block {
  int row, column;
  ir::Variable sum;
};

// The main loop as an accumulation policy sees it.
struct Terms {
  struct Factors {
    ir::SharedTile a, b;  // [M, K] and [K, N]
  };

  ir::Shape shape;
  ir::Value steps;
  std::function<Factors()> acquire;
  std::function<void()> release;
  std::function<void()> all_issued;  // the tensor cores are about to fall idle
};

// Leaves the whole sum in the tensor cores, with one step always in flight.
std::vector<Block> accumulate_fast(ir::Builder& k, const Terms& terms);

// Adds each step's sum into FP32 registers, since FP8 tensor cores keep only about 14 bits.
std::vector<Block> accumulate_promoted(ir::Builder& k, const Terms& terms);

// What accumulate_promoted multiplies at a time: it must fit in registers beside the total.
ir::Shape promoted_block(ir::Shape share);

}  // namespace octile::ops::gemm
