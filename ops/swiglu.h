#pragma once

#include "octile/ops/plan.h"

namespace octile::ops {

// The gradient of a Cast with `swiglu`. Reads `x` [rows, 2 * columns] and `d_y` [rows, columns],
// and writes `d_x`.
struct SwigluBackward {
  static constexpr std::string_view kName = "swiglu_backward";

  int columns = 11008;
  DType element = bf16;

  void fields(auto&& f) { f("columns", columns), f("element", element); }
};

std::vector<Candidate> candidates(const SwigluBackward& problem, const Target& target);

}  // namespace octile::ops
