#pragma once

#include "octile/runtime/tensor/context.h"

namespace octile {

// One seed always drops the same places, so a backward pass is given its forward pass's.
struct DropoutOptions {
  float rate = 0;
  Tensor seed;  // i32 [2], which only the device reads

  explicit operator bool() const { return rate != 0; }
  // What the kept elements are multiplied by.
  [[nodiscard]] float scale() const { return rate < 1 ? 1 / (1 - rate) : 0; }
};

// Adds `residual` to the result if it is given.
Tensor drop_out(const Context& context, const Tensor& x, const DropoutOptions& options,
                const Tensor& residual = {});

}  // namespace octile
