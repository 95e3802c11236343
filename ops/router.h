#pragma once

#include "octile/ops/plan.h"

// A softmax over experts, of which each token takes the likeliest few.
//   logits         f32 [tokens, experts]
//   ids            i32 [tokens, top_k]: likeliest first, and the lower id among equals
//   probabilities  f32 [tokens, top_k]: of those experts; with `normalize`, divided by their sum
//   shares         f32 [experts]: each expert's share of all the choices
//   balance        f32 [1]: experts * sum(share * mean probability), which is 1 for an even load
//   weights        f32 [tokens], if `weighted`: each token's weight in the shares, and in place of
//                  1 / tokens in the mean. Padding has none.
namespace octile::ops {

struct RouterShape {
  int experts = 8, top_k = 2;
  bool normalize = false, weighted = false;

  void fields(auto&& f) {
    f("experts", experts), f("top_k", top_k), f("normalize", normalize), f("weighted", weighted);
  }
};

// Reads `logits`, and writes the rest.
struct RouterForward : RouterShape {
  static constexpr std::string_view kName = "router_forward";
};

// Reads `logits`, `ids`, `shares`, `d_probabilities` and the scalar `d_balance`. Writes `d_logits`.
// The choices, and so the shares, count as constants.
struct RouterBackward : RouterShape {
  static constexpr std::string_view kName = "router_backward";

  DType element = bf16;  // of `d_logits`

  void fields(auto&& f) { RouterShape::fields(f), f("element", element); }
};

void validate(const RouterShape& shape);
std::vector<Candidate> candidates(const RouterForward& problem, const Target& target);
std::vector<Candidate> candidates(const RouterBackward& problem, const Target& target);

}  // namespace octile::ops
