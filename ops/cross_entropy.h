#pragma once

#include "octile/compiler/ir/builder.h"
#include "octile/ops/example.h"
#include "octile/ops/plan.h"

namespace octile::ops {

// What a model does to its head's product before the softmax.
struct LogitTransform {
  float scale = 1;
  float soft_cap = 0;  // unless this is 0, a scaled logit x becomes soft_cap * tanh(x / soft_cap)

  bool operator==(const LogitTransform&) const = default;
};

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
  LogitTransform transform;  // the gradient is that of the logits before it
  // With `masked`, the caller gives that number as `count`, f32 [1], to take a mean over more.
  bool given_count = false;
  // Takes `real_rows`, as a GemmProblem does. The padding has no loss, and is not read.
  bool skips_padding = false;
  bool zeroes_padding = false;  // of the gradient, which is otherwise left alone

  void fields(auto&& f) {
    f("rows", rows), f("classes", classes), f("element", element), f("gradient", gradient);
    f("output", output), f("masked", masked), f("logit_scale", transform.scale),
        f("soft_cap", transform.soft_cap), f("given_count", given_count);
    f("skips_padding", skips_padding), f("zeroes_padding", zeroes_padding);
  }
};

std::vector<Candidate> candidates(const CrossEntropy& problem, const Target& target);
inline ExampleData example_data(const CrossEntropy& /*problem*/, std::string_view name,
                                const TensorLookup& /*tensor*/) {
  return name == "real_rows" ? kNoPadding : ExampleData();
}

// That parameter `targets`, for any kernel.
class Targets {
 public:
  explicit Targets(ir::Builder& k);

  // Of a tile of tokens, which count row by row.
  [[nodiscard]] ir::Value at(ir::Value tokens) const;

 private:
  ir::Global tensor_;
};

}  // namespace octile::ops
