#pragma once

#include <optional>
#include <vector>

#include "octile/runtime/nn/rotary.h"

namespace octile {

// Rotary position embeddings, whatever their scaling. With n frequencies, only a head's first 2n
// elements rotate, and element i pairs with element i + n.
struct RopeSpec {
  std::vector<float> frequencies;  // in radians a position
  float scale = 1;                 // of the rotated queries and keys
  // LongRoPE: a sequence of more than `short_positions` tokens takes these instead.
  std::vector<float> long_frequencies;
  int short_positions = 0;

  bool operator==(const RopeSpec&) const = default;
};

// Each of these is for heads of which `dimensions` elements rotate.

// Plain, or with Llama 3's scaling.
RopeSpec make_rope(const Rotary& rotary, int dimensions);
// Position interpolation: every frequency is divided by `factor`.
RopeSpec linear_rope(double theta, int dimensions, double factor);

// Slows by `factor` the pairs that complete fewer than `beta_slow` rotations over the original
// context, keeps those that complete more than `beta_fast`, and blends those between.
struct Yarn {
  double factor = 1;
  int original_positions = 0;
  double beta_fast = 32, beta_slow = 1;
  bool truncate = true;  // the blend starts and ends on whole pairs
  double scale = 1;
};
RopeSpec yarn_rope(double theta, int dimensions, const Yarn& yarn);

// Divides each frequency by a factor of its own.
struct LongRope {
  std::vector<double> short_factors, long_factors;
  int original_positions = 0;
  double scale = 1;
};
RopeSpec long_rope(double theta, int dimensions, const LongRope& scaling);

}  // namespace octile
