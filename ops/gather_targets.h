#pragma once

#include "octile/ops/plan.h"

namespace octile::ops {

// Orders tokens so that those whose target is not negative come first, in their order. `targets` is
// as CrossEntropy takes it. It writes
//   rows       i32 [tokens, 1]: where each token goes, or -1 if its target is negative
//   sources    i32 [tokens]: the token in each row, or -1
//   gathered   i32 [1, tokens]: the target in each row, or -1
//   count      f32 [1]: of the rows that hold a token, and at least 1
//   real_rows  i32 [chunks]: how many of those lie in each chunk of `chunk` rows, rounded up as a
//              GemmProblem needs
struct GatherTargets {
  static constexpr std::string_view kName = "gather_targets";

  void fields(auto&& /*f*/) {}
};

std::vector<Candidate> candidates(const GatherTargets& problem, const Target& target);

}  // namespace octile::ops
