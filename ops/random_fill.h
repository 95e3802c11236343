#pragma once

#include "octile/ops/plan.h"

namespace octile::ops {

// Fills the matrix `y` with normal draws of the f32 scalars `mean` and `deviation`. Element i, in
// row order, is draw `offset` + i of the sequence `seed`; both are i64.
struct RandomFill {
  static constexpr std::string_view kName = "random_fill";

  DType element = f32;

  void fields(auto&& f) { f("element", element); }
};

std::vector<Candidate> candidates(const RandomFill& problem, const Target& target);

}  // namespace octile::ops
