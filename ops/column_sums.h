#pragma once

#include "octile/ops/plan.h"

namespace octile::ops {

// Adds the sum of each column of `x` [rows, columns] to `column_sums`, f32 [columns].
struct ColumnSums {
  static constexpr std::string_view kName = "column_sums";

  int rows = 4096, columns = 4096;
  DType element = bf16;
  bool deterministic = false;  // adds in a fixed order

  void fields(auto&& f) {
    f("rows", rows), f("columns", columns), f("element", element),
        f("deterministic", deterministic);
  }
};

std::vector<Candidate> candidates(const ColumnSums& problem, const Target& target);

}  // namespace octile::ops
