#pragma once

#include "octile/ops/plan.h"

namespace octile::ops {

// Adds `weight` times the sum of the rows' losses to `loss`, in a fixed order.
//   logits   [rows, classes]
//   targets  i32 [batch, length], of any alignment, read row by row from element `first` on
//   loss     f32 [1]
struct CrossEntropy {
  static constexpr std::string_view kName = "cross_entropy";

  int rows = 4096, classes = 50257;
  DType element = bf16;
  bool gradient = true;  // overwrites the logits with the gradient of what it added
  // An FP8 type sends the gradient to `y` instead, through the ScalingSlot "y".
  DType output = f32;
  // A negative target has no loss, and `weight` is divided by the number of the others in
  // `targets`.
  bool masked = false;

  void fields(auto&& f) {
    f("rows", rows), f("classes", classes), f("element", element), f("gradient", gradient);
    f("output", output), f("masked", masked);
  }
};

std::vector<Candidate> candidates(const CrossEntropy& problem, const Target& target);

}  // namespace octile::ops
