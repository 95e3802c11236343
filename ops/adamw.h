#pragma once

#include "octile/ops/example.h"
#include "octile/ops/plan.h"
#include "octile/ops/quant_format.h"

namespace octile::ops {

struct AdamWTypes {
  DType weight = f32, first_moment = f32, second_moment = f32;
};
// The first moment is in units of a sixteenth of the second's root, and is BF16 without FP8.
AdamWTypes lean_adamw_types(const Target& target);

// One step of AdamW on a matrix.
//   weight, first_moment, second_moment    [rows, columns], updated
//   gradient                               [rows, columns]
//   gradient_inverse_scale                 f32 [1], with an FP8 gradient
//   mask                                   bool [rows, columns], if `masked`
//   learning_rate                          f32 [1]
//   factor, skip, counts                   as GradientClip leaves them
//   beta1, beta2, epsilon, weight_decay    scalars
struct AdamWUpdate {
  static constexpr std::string_view kName = "adamw";

  int rows = 3072, columns = 768;
  // Unless this is f32, the weights also go to the MatrixOutput `y`, even in a skipped step. FP8
  // is cast from their BF16 values.
  DType copy = f32;
  bool transposed_copy = false;
  // Has lean_adamw_types, and rounds to them at random, by the i64 scalar `seed` and the step.
  bool lean = false;
  DType gradient = f32;
  // The gradient counts only where the mask is set, so that pruned weights stay at zero.
  bool masked = false;
  BlockScaling blocks;  // of an FP8 copy

  void fields(auto&& f) {
    f("rows", rows), f("columns", columns), f("copy", copy), f("transposed_copy", transposed_copy);
    f("lean", lean), f("gradient", gradient), f("masked", masked), blocks.fields(f);
  }
};

std::vector<Candidate> candidates(const AdamWUpdate& problem, const Target& target);
ExampleData example_data(const AdamWUpdate& problem, std::string_view name,
                         const TensorLookup& tensor);

}  // namespace octile::ops
