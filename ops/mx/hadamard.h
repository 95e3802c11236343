#pragma once

#include "octile/ops/plan.h"

namespace octile::ops {

// Transformer Engine's random Hadamard transform, down the columns: each kSize rows of `x`, bf16
// [rows, columns], are multiplied by one orthogonal matrix. That spreads an outlier over its block,
// and cancels in a product that sums over the rows of two such results. `y` has whole blocks.
struct HadamardTransform {
  static constexpr std::string_view kName = "hadamard_transform";
  static constexpr int kSize = 16;

  int columns = 4096;

  void fields(auto&& f) { f("columns", columns); }
};

std::vector<Candidate> candidates(const HadamardTransform& problem, const Target& target);

}  // namespace octile::ops
