#include "octile/runtime/nn/rotary.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "octile/compiler/support/error.h"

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
  std::vector<float> values(head_size / 2);
  for (std::size_t pair = 0; pair < values.size(); ++pair) {
    const double frequency = std::pow(theta, -2.0 * pair / head_size);
    const double turns = frequency * original_positions / (2 * std::numbers::pi);
    const double kept =
        (turns - low_frequency_factor) / (high_frequency_factor - low_frequency_factor);
    values[pair] =
        static_cast<float>(std::lerp(frequency / factor, frequency, std::clamp(kept, 0.0, 1.0)));
  }
  Tensor tensor = context.empty(f32, {std::ssize(values)});
  context.write(tensor, values);
  return tensor;
}

}  // namespace octile
