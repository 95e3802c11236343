#pragma once

#include "octile/compiler/ir/functions.h"

namespace octile::ops::attention {

// Internal: a softmax over blocks of scores that come one at a time.
class OnlineSoftmax {
 public:
  struct Update {
    ir::Value weights;     // not yet divided by their sum
    ir::Value correction;  // for what earlier weights have made
  };

  // The maximum starts finite, so that a row with nothing to see yet gives zeros and no NaN.
  static constexpr float kEmptyMax = -1e30F;

  // The largest weight is 2^`headroom`, which lets a narrow type hold smaller ones.
  // A caller's score may be as large as -1e9. The rounding of the maximum, which a fused
  // multiply-add does not repeat, would then overflow the weights, so `is_unbounded` limits them.
  OnlineSoftmax(ir::Builder& k, int rows, ir::Value scale, float headroom,
                bool is_unbounded = false)
      : scale_(scale),
        headroom_(headroom),
        is_unbounded_(is_unbounded),
        row_max_(k.variable(k.full({f32, {rows, 1}}, kEmptyMax))),
        row_sum_(k.variable(k.full({f32, {rows, 1}}, 0))) {}

  [[nodiscard]] Update absorb(ir::Value scores) const {
    const ir::Value row_max = maximum(row_max_, max(scores, 1) * scale_ - headroom_);
    const ir::Value exponents = scores * scale_ - row_max;
    const Update update{exp2(is_unbounded_ ? minimum(exponents, headroom_) : exponents),
                        exp2(row_max_ - row_max)};
    row_sum_.set(row_sum_ * update.correction + sum(update.weights, 1));
    row_max_.set(row_max);
    return update;
  }

  [[nodiscard]] ir::Value normaliser() const {
    return select(row_sum_ == 0, 0.0F, reciprocal(row_sum_));
  }
  [[nodiscard]] ir::Value lse(float if_empty = 0) const {
    return select(row_sum_ == 0, if_empty, row_max_ + log2(row_sum_));
  }

 private:
  ir::Value scale_;
  float headroom_;
  bool is_unbounded_;
  ir::Variable row_max_, row_sum_;
};

}  // namespace octile::ops::attention
