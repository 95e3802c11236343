#include "octile/runtime/nn/rotary.h"

#include <cmath>

#include "octile/compiler/support/error.h"
#include "octile/runtime/nn/rope_spec.h"

namespace octile {

void Rotary::validate() const {
  require(std::isfinite(theta) && theta >= 1, "the rotary theta must be at least 1, not {}", theta);
  require(std::isfinite(factor) && factor >= 1,
          "the rotary scaling factor must be at least 1, not {}", factor);
  require(original_positions > 0 || (original_positions == 0 && factor == 1),
          "rotary scaling needs a positive number of original positions, not {}",
          original_positions);
  require(low_frequency_factor > 0 && low_frequency_factor < high_frequency_factor,
          "rotary scaling needs a low frequency factor between 0 and the high one, not {} and {}",
          low_frequency_factor, high_frequency_factor);
}

Tensor Rotary::frequencies(const Context& context, int head_size) const {
  const std::vector<float> values = make_rope(*this, head_size).frequencies;
  Tensor tensor = context.empty(f32, {std::ssize(values)});
  context.write(tensor, values);
  return tensor;
}

}  // namespace octile
