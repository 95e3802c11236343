#pragma once

#include "octile/ops/plan.h"

namespace octile::ops {

// Ends a decoding step, and prepares the next for greedy generation.
//   logits  f32 [1, any]
//   cursor  i32 [2], a token and its position: becomes the likeliest token, at the next position
//   chosen  i32 [any]: gets that token too, at the position that the cursor had
// Of equal scores the lower id wins. If a score is not finite, the token is -1.
struct GreedyChoice {
  static constexpr std::string_view kName = "greedy_choice";

  void fields(auto&& /*f*/) {}
};

std::vector<Candidate> candidates(const GreedyChoice& problem, const Target& target);

}  // namespace octile::ops
