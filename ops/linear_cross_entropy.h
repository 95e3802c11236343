#pragma once

#include "octile/ops/epilogue/step.h"
#include "octile/ops/plan.h"

// Cross-entropy with no pass over the logits. A softmax may subtract any number from a row, and
// BF16 has FP32's range, so the target's logit can stand in for the largest. That one is known
// before the product, whose epilogue therefore writes the softmax's numerators and sums them. They
// are the logits' gradient but for the target's element, and a factor for each row.
//
// `x` is [rows, width]. `targets`, `first`, `weight`, `count` and `loss` are as CrossEntropy
// takes them. The other vectors are f32 [rows].
namespace octile::ops {

// Before the product of `x` and `matrix` [classes, width]: writes each row's target to `classes`
// and its logit to `target_logits`, and zeroes `sums`.
struct TargetLogits {
  static constexpr std::string_view kName = "target_logits";

  int width = 4096;
  DType element = bf16;  // of both; FP8 takes `x_inverse_scale` and `matrix_inverse_scale`, f32 [1]

  void fields(auto&& f) { f("width", width), f("element", element); }
};

namespace built_in {
// Gives exp(`logit_scale` * (x - `target_logits`)), or 0 in the column `classes`. Adds each row's
// sum to `sums`.
const Step& softmax_numerators();
}  // namespace built_in

// After it: adds to `loss`, and fills in the targets' elements of `numerators`, bf16 [rows,
// classes]. Times `row_scales`, they are then the gradient. With `scales_x` it multiplies `x` by
// those, so that the product for the matrix's gradient can take the numerators as they are.
//
// If a sum is too large, the loss and `x` stay as they are, the scales are 1, and `rows_to_redo`,
// i32 [1], is the number of rows, for CrossEntropy to take over. Otherwise that is 0.
struct FinishSoftmax {
  static constexpr std::string_view kName = "finish_softmax";

  int width = 4096;
  bool masked = false;   // takes `count`
  bool scales_x = true;  // which must then be bf16

  void fields(auto&& f) { f("width", width), f("masked", masked), f("scales_x", scales_x); }
};

std::vector<Candidate> candidates(const TargetLogits& problem, const Target& target);
std::vector<Candidate> candidates(const FinishSoftmax& problem, const Target& target);

}  // namespace octile::ops
