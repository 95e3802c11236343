#pragma once

#include "octile/ops/mx/format.h"
#include "octile/ops/plan.h"

namespace octile::ops {

// Casts `x` [rows, columns] to a microscaling format. A block at an edge may be partial. Writes
//   y       bf16 [rows, columns]: each element times its block's scale, which BF16 holds exactly
// or, with `codes`,
//   y       u8 [rows, columns]: one element's code in each byte
//   scales  u8 [rows / block_rows, columns / block_columns]
//
// A format with a tensor scale reads the `amax` of all of `x`, and writes `tensor_scale`, by which
// `x` was multiplied, and `inverse_scale`, which is not finite unless `x` is. All are f32 [1].
//
// With `stochastic`, elements round to either neighbour, with the chances that make the mean right.
// The draws follow from `seed`, i32 [2], the scalar `stream`, and each element's place and value.
struct MxCast {
  static constexpr std::string_view kName = "mx_cast";

  int columns = 4096;
  DType input = bf16;
  MxFormat format = kMxfp8;
  // Which way a block runs. With both it is a square.
  bool along_rows = true, along_columns = false;
  // E8M0 scales are the OCP's, 2^(floor(log2 amax) - max_exponent), with which a block's largest
  // elements may saturate. Otherwise they are amax / largest rounded up, as in Transformer Engine.
  bool floor_scales = false;
  bool stochastic = false;
  bool codes = false;

  [[nodiscard]] ir::Shape block() const {
    return {along_columns ? format.block : 1, along_rows ? format.block : 1};
  }

  void fields(auto&& f) {
    f("columns", columns), f("input", input), f("format", format);
    f("along_rows", along_rows), f("along_columns", along_columns);
    f("floor_scales", floor_scales), f("stochastic", stochastic), f("codes", codes);
  }
};

std::vector<Candidate> candidates(const MxCast& problem, const Target& target);

}  // namespace octile::ops
