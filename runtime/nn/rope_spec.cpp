#include "octile/runtime/nn/rope_spec.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>

#include "octile/compiler/support/error.h"

namespace octile {
namespace {

constexpr double kRotation = 2 * std::numbers::pi;

std::vector<float> scaled_frequencies(double theta, int dimensions,
                                      const std::function<double(int pair, double)>& scale) {
  Rotary{theta}.validate();
  require(dimensions > 0 && dimensions % 2 == 0,
          "RoPE rotates pairs of a head's elements, and cannot rotate {} of them", dimensions);
  std::vector<float> frequencies(dimensions / 2);
  for (int pair = 0; pair < frequencies.size(); ++pair) {
    frequencies[pair] = static_cast<float>(scale(pair, std::pow(theta, -2.0 * pair / dimensions)));
  }
  return frequencies;
}

double blend(double frequency, double factor, double kept) {
  return std::lerp(frequency / factor, frequency, std::clamp(kept, 0.0, 1.0));
}

}  // namespace

RopeSpec make_rope(const Rotary& rotary, int dimensions) {
  rotary.validate();
  const double low = rotary.low_frequency_factor, high = rotary.high_frequency_factor;
  return {scaled_frequencies(rotary.theta, dimensions, [&](int, double frequency) {
    const double rotations = frequency * rotary.original_positions / kRotation;
    return blend(frequency, rotary.factor, (rotations - low) / (high - low));
  })};
}

RopeSpec linear_rope(double theta, int dimensions, double factor) {
  return {scaled_frequencies(theta, dimensions,
                             [&](int, double frequency) { return frequency / factor; })};
}

RopeSpec yarn_rope(double theta, int dimensions, const Yarn& yarn) {
  require(theta > 1, "YaRN needs a RoPE theta above 1, not {}", theta);
  const auto pair_with = [&](double rotations) {
    return dimensions * std::log(yarn.original_positions / (rotations * kRotation)) /
           (2 * std::log(theta));
  };
  const double fast = pair_with(yarn.beta_fast), slow = pair_with(yarn.beta_slow);
  const double first = std::max(yarn.truncate ? std::floor(fast) : fast, 0.0);
  const double last = std::min(yarn.truncate ? std::ceil(slow) : slow, dimensions - 1.0);
  const double span = last != first ? last - first : 0.001;
  const auto scale = [&](int pair, double frequency) {
    return blend(frequency, yarn.factor, 1 - (pair - first) / span);
  };
  return {scaled_frequencies(theta, dimensions, scale), static_cast<float>(yarn.scale)};
}

RopeSpec long_rope(double theta, int dimensions, const LongRope& scaling) {
  const auto divided_by = [&](const std::vector<double>& factors) {
    require(factors.size() == dimensions / 2,
            "LongRoPE needs a factor for each of {} pairs, and has {}", dimensions / 2,
            factors.size());
    return scaled_frequencies(
        theta, dimensions, [&](int pair, double frequency) { return frequency / factors[pair]; });
  };
  return {divided_by(scaling.short_factors), static_cast<float>(scaling.scale),
          divided_by(scaling.long_factors), scaling.original_positions};
}

}  // namespace octile
