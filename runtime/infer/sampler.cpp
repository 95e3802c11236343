#include "octile/runtime/infer/sampler.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <vector>

namespace octile::infer {
namespace {

struct Choice {
  std::int32_t id;
  float logit;
  double weight = 0;

  [[nodiscard]] std::pair<float, std::int32_t> rank() const { return {-logit, id}; }
};

// The device waits for this, so it makes one pass whose only branch is seldom taken.
std::int32_t likeliest(std::span<const float> logits) {
  std::size_t best = 0;
  float highest = std::numeric_limits<float>::lowest();
  for (std::size_t i = 0; i < logits.size(); ++i) {
    if (logits[i] <= highest && logits[i] >= std::numeric_limits<float>::lowest()) [[likely]]
      continue;
    if (!std::isfinite(logits[i])) throw NonFiniteScores();
    highest = logits[best = i];
  }
  return static_cast<std::int32_t>(best);
}

double total_weight(const std::vector<Choice>& choices) {
  return std::accumulate(choices.begin(), choices.end(), 0.0,
                         [](double sum, const Choice& choice) { return sum + choice.weight; });
}

void keep_nucleus(std::vector<Choice>& choices, double top_p) {
  const double total = total_weight(choices);
  // All that weigh less than this cannot add up to the share that is dropped, and need no sorting.
  const double negligible = (1 - top_p) * total / static_cast<double>(choices.size());
  std::erase_if(choices, [&](const Choice& choice) { return choice.weight < negligible; });
  std::ranges::sort(choices, {}, &Choice::rank);
  std::size_t kept = 0;
  for (double sum = 0; kept < choices.size() && sum < top_p * total; ++kept)
    sum += choices[kept].weight;
  choices.resize(kept);
}

}  // namespace

void SamplingOptions::validate() const {
  require(temperature >= 0, "the temperature cannot be {}", temperature);
  require(top_p > 0 && top_p <= 1, "top-p must be above 0 and at most 1, not {}", top_p);
}

Sampler::Sampler(const SamplingOptions& options) : options_(options), random_(options.seed) {
  options.validate();
}

std::int32_t Sampler::choose(std::span<const float> logits) {
  require(!logits.empty(), "there is no token to choose");
  const std::int32_t best = likeliest(logits);
  if (options_.temperature == 0) return best;

  std::vector<Choice> choices(logits.size());
  for (std::int32_t id = 0; id < logits.size(); ++id) choices[id] = {id, logits[id]};
  if (options_.top_k > 0 && options_.top_k < std::ssize(choices)) {
    std::ranges::partial_sort(choices, choices.begin() + options_.top_k, {}, &Choice::rank);
    choices.resize(options_.top_k);
  }
  for (Choice& choice : choices)
    choice.weight = std::exp((choice.logit - logits[best]) / options_.temperature);
  if (options_.top_p < 1) keep_nucleus(choices, options_.top_p);

  // The standard distributions differ between libraries, and a seed should not.
  const double drawn = std::ldexp(random_() >> 11, -53) * total_weight(choices);
  double sum = 0;
  for (const Choice& choice : choices) {
    sum += choice.weight;
    if (sum > drawn) return choice.id;
  }
  return choices.back().id;
}

}  // namespace octile::infer
