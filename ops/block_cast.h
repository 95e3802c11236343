#pragma once

#include "octile/ops/plan.h"
#include "octile/ops/quant_format.h"

namespace octile::ops {

// Casts each matrix of `x` [matrices, rows, columns] to FP8, in blocks that are each scaled from
// their own amax. Writes `y`, `y_transposed` [matrices, columns, rows] or both, and the scales of
// the TileQuantizer "y".
struct BlockCast {
  static constexpr std::string_view kName = "block_cast";

  int columns = 4096;
  DType input = bf16, output = e4m3;
  bool square = false;       // blocks are N by N, and not 1 by N
  bool power_of_two = true;  // rounds scales down to one
  bool plain_copy = true, transposed_copy = true;
  bool column_sums = false;  // adds each column's sum to `column_sums`, f32 [columns], atomically
  int block_size = k1x128.columns;  // N
  DType source = f32;               // as in BlockScaling

  [[nodiscard]] BlockScaling blocks() const {
    return {{square ? block_size : 1, block_size},
            power_of_two ? ScaleType::power_of_two : ScaleType::f32,
            source};
  }

  void fields(auto&& f) {
    f("columns", columns), f("input", input), f("output", output), f("square", square);
    f("power_of_two", power_of_two), f("plain_copy", plain_copy);
    f("transposed_copy", transposed_copy), f("column_sums", column_sums);
    f("block_size", block_size), f("block_source", source);
  }
};

std::vector<Candidate> candidates(const BlockCast& problem, const Target& target);

}  // namespace octile::ops
