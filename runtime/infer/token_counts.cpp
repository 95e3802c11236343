#include "octile/runtime/infer/token_counts.h"

#include <set>

#include "octile/runtime/nn/mixture_of_experts.h"

namespace octile::infer {

std::vector<std::int64_t> distinct_token_counts(const ModelSpec& spec, std::int64_t most) {
  std::set<std::pair<int, int>> mixtures;
  for (const BlockSpec& block : spec.blocks) {
    if (const Experts& experts = block.mlp.experts; experts.count > 0)
      mixtures.emplace(experts.count, experts.top_k);
  }
  std::vector<std::int64_t> counts;
  std::vector<int> sizes, of_longer;
  for (std::int64_t tokens = most; tokens >= 1; --tokens) {
    // A single token has kernels of its own.
    sizes = {tokens == 1 ? 1 : ops::gemm_token_bucket(tokens)};
    for (const auto& [experts, top_k] : mixtures) {
      const int alignment = group_alignment({experts, top_k}, tokens);
      sizes.push_back(alignment);
      sizes.push_back(
          ops::gemm_token_bucket(most_permuted_rows(tokens * top_k, experts, alignment)));
    }
    if (sizes != of_longer) counts.push_back(tokens);
    std::swap(sizes, of_longer);
  }
  return counts;
}

}  // namespace octile::infer
