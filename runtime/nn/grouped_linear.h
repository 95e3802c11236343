#pragma once

#include "octile/runtime/functional/permutation.h"
#include "octile/runtime/nn/linear.h"

namespace octile {

// A Linear for each group of consecutive tokens, all in one launch. `weight` is [groups * outputs,
// inputs] and `bias` [groups * outputs]. The groups share their scaling slots, so one that has been
// idle has a scale as good as the others'.
class GroupedLinear {
 public:
  struct Saved {
    Permutation padding;
    Linear::Saved linear;  // an original input is kept without its padding
  };

  GroupedLinear(const Scope& scope, int groups, int inputs, int outputs,
                const LinearOptions& options = {});

  // `sizes`, i32 [groups], is read on the device, and any of them may be zero. Tokens after the
  // last group give zeros. Except during a capture, this waits to reject sizes that do not fit `x`.
  [[nodiscard]] Forward<Saved> forward(const Context& context, Mode mode, const Tensor& x,
                                       const Tensor& sizes) const;
  [[nodiscard]] Tensor backward(const Context& context, Saved saved, const Tensor& d_y) const;

 private:
  Linear linear_;
};

}  // namespace octile
