#pragma once

#include <cstdint>
#include <random>
#include <span>

#include "octile/compiler/support/error.h"

namespace octile::infer {

struct SamplingOptions {
  double temperature = 0;  // 0 takes the likeliest token
  std::int64_t top_k = 0;  // draws among this many of the likeliest; 0 for all
  std::int64_t seed = 0;
  double top_p = 1;  // then among the fewest that have this share of the probability

  // Throws InputError, naming the rule that is broken.
  void validate() const;
};

class NonFiniteScores : public Error {
 public:
  NonFiniteScores() : NonFiniteScores("") {}
  // `place` says which of several sequences has them, as "request 3: ".
  explicit NonFiniteScores(const std::string& place)
      : Error(place +
              "the model's scores are not finite: its training diverged, or its file is damaged") {}
};

class Sampler {
 public:
  explicit Sampler(const SamplingOptions& options);

  // Of equal scores, the lower id counts as likelier. May throw NonFiniteScores.
  std::int32_t choose(std::span<const float> logits);

 private:
  SamplingOptions options_;
  std::mt19937_64 random_;
};

}  // namespace octile::infer
