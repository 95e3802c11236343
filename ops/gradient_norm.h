#pragma once

#include <array>

#include "octile/ops/plan.h"

namespace octile::ops {

// Fills `partials`, f32 [any], with numbers that add up to the sum of squares of several matrices
// of any size. The length of `partials` is the number of programs. FP8 matrices come with their
// inverse scales, f32 [1].
struct SumOfSquares {
  static constexpr std::string_view kName = "sum_of_squares";
  static constexpr std::array<std::string_view, 8> kInputs = {"x0", "x1", "x2", "x3",
                                                              "x4", "x5", "x6", "x7"};
  static constexpr std::array<std::string_view, 8> kInverseScales = {
      "x0_inverse_scale", "x1_inverse_scale", "x2_inverse_scale", "x3_inverse_scale",
      "x4_inverse_scale", "x5_inverse_scale", "x6_inverse_scale", "x7_inverse_scale"};

  int matrices = 1;  // how many of kInputs it reads
  DType element = f32;

  void fields(auto&& f) { f("matrices", matrices), f("element", element); }
};

// Decides what the optimizer does with a step's gradients.
//   partials    f32 [any, any], read: from SumOfSquares
//   limit       the largest norm that is not clipped; 0 for no limit
//   non_finite  i32 [1], read and cleared
//   norm        f32 [1], written
//   factor      f32 [1], written: what gradients must be multiplied by
//   skip        i32 [1], written: 1 if `non_finite` was raised or the norm is not finite
//   counts      i32 [2]: one is added to the applied steps, or to the skipped ones
struct GradientClip {
  static constexpr std::string_view kName = "gradient_clip";

  void fields(auto&& /*f*/) {}
};

std::vector<Candidate> candidates(const SumOfSquares& problem, const Target& target);
std::vector<Candidate> candidates(const GradientClip& problem, const Target& target);

}  // namespace octile::ops
