#pragma once

#include <cstdint>

#include "octile/ops/plan.h"

namespace octile::ops {

// How Sample chooses one row's token. The kernel reads it as words.
struct SampleSettings {
  float temperature = 0;   // 0 takes the likeliest token, and of equal scores the lower id
  float top_p = 1;         // after top-k, keeps the fewest that have this share of the probability
  std::int32_t top_k = 0;  // keeps this many of the likeliest; 0 for all
  std::int32_t draw = 0;   // which of the seed's random numbers
  std::int64_t seed = 0;

  static constexpr int kWords = 6;
};
static_assert(sizeof(SampleSettings) == SampleSettings::kWords * sizeof(std::int32_t));

// Internal: chooses a token from each row of scores.
//   logits    f32 [rows, columns]
//   settings  i32 [rows, SampleSettings::kWords]
//   tokens    i32 [rows]: -1 where a score is not finite
// Top-k and top-p also keep every token that ties with the last one that they keep.
struct Sample {
  static constexpr std::string_view kName = "sample";

  int columns = 32000;

  void fields(auto&& f) { f("columns", columns); }
};

std::vector<Candidate> candidates(const Sample& problem, const Target& target);

}  // namespace octile::ops
