#pragma once

#include "octile/runtime/tensor/context.h"

namespace octile {

// The frequencies of RoPE over a whole head.
struct Rotary {
  double theta = 10000;  // pair i rotates by theta^(-2 i / head size) radians a position

  // Llama 3's scaling, unless `original_positions` is 0. A pair that rotates fewer than
  // `low_frequency_factor` times over that many positions is slowed by `factor`, one that rotates
  // more than `high_frequency_factor` times is left alone, and those between are blended.
  double factor = 1;
  double low_frequency_factor = 1, high_frequency_factor = 4;
  int original_positions = 0;

  // Throws InputError, naming the rule that is broken.
  void validate() const;
  // f32 [head_size / 2].
  [[nodiscard]] Tensor frequencies(const Context& context, int head_size) const;
  bool operator==(const Rotary&) const = default;
};

}  // namespace octile
