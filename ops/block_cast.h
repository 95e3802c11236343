#pragma once

#include "octile/ops/plan.h"

namespace octile::ops {

// Casts each matrix of `x` [matrices, rows, columns] to FP8, in blocks that are each scaled from
// their own amax. A block is 1 by 128 along the rows of the copy that it is in, or 128 by 128.
//   y, y_transposed             [matrices, rows, columns] and [matrices, columns, rows]
//   y_inverse_scale             f32 [matrices, columns / 128, rows]
//                               or, if square, [matrices, rows / 128, columns / 128]
//   y_transposed_inverse_scale  the same with rows and columns exchanged
//   y_non_finite                i32 [1], set to 1 if there is an infinity or a NaN
// A block that is all zero, or not finite, has a scale of 1.
struct BlockCast {
  static constexpr std::string_view kName = "block_cast";

  int columns = 4096;
  DType input = bf16, output = e4m3;
  bool square = false;
  bool power_of_two = true;  // rounds scales down to one
  bool plain_copy = true, transposed_copy = true;
  bool column_sums = false;  // adds each column's sum to `column_sums`, f32 [columns], atomically

  void fields(auto&& f) {
    f("columns", columns), f("input", input), f("output", output), f("square", square);
    f("power_of_two", power_of_two), f("plain_copy", plain_copy);
    f("transposed_copy", transposed_copy), f("column_sums", column_sums);
  }
};

std::vector<Candidate> candidates(const BlockCast& problem, const Target& target);

}  // namespace octile::ops
