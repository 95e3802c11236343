#include "octile/runtime/infer/sampler.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

namespace octile::infer {

std::int32_t Sampler::choose(std::span<const float> logits) {
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) {
    throw NonFiniteScores();
  }
  const auto best = std::ranges::max_element(logits);
  if (options_.temperature == 0) return best - logits.begin();

  std::vector<std::int32_t> ids(logits.size());
  std::iota(ids.begin(), ids.end(), 0);
  if (options_.top_k > 0 && options_.top_k < std::ssize(ids)) {
    std::ranges::partial_sort(ids, ids.begin() + options_.top_k, {},
                              [&](std::int32_t id) { return std::pair(-logits[id], id); });
    ids.resize(options_.top_k);
  }

  // The standard distributions differ between libraries, and a seed should not.
  std::vector<double> cumulative;
  cumulative.reserve(ids.size());
  double total = 0;
  for (const std::int32_t id : ids) {
    cumulative.push_back(total += std::exp((logits[id] - *best) / options_.temperature));
  }
  const double drawn = std::ldexp(random_() >> 11, -53) * total;
  return ids[std::upper_bound(cumulative.begin(), cumulative.end() - 1, drawn) -
             cumulative.begin()];
}

}  // namespace octile::infer
