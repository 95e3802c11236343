#pragma once

#include "octile/ops/plan.h"

namespace octile::ops {

// Adds the column sums of each group of rows of `x` [rows, columns] to that group's row of
// `column_sums`, f32 [groups, columns], in a fixed order. `group_ends` is as a GEMM takes it.
struct GroupSums {
  static constexpr std::string_view kName = "group_sums";

  int columns = 4096;
  DType element = bf16;

  void fields(auto&& f) { f("columns", columns), f("element", element); }
};

// Sets the last of `group_ends` to the scalar `rows`.
struct ExtendLastGroup {
  static constexpr std::string_view kName = "extend_last_group";

  void fields(auto&& /*f*/) {}
};

std::vector<Candidate> candidates(const ExtendLastGroup& problem, const Target& target);
std::vector<Candidate> candidates(const GroupSums& problem, const Target& target);

}  // namespace octile::ops
