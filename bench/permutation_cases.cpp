#include "bench/permutation_cases.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "octile/autotune/example_call.h"
#include "octile/ops/permutation/permutation.h"

namespace octile::bench {
namespace {

constexpr int kExperts = 64;
constexpr int kChoices = 8;

// The `rows` and `sources` for tokens that each draw distinct experts.
Scratch::Integers random_routing(int tokens) {
  std::mt19937 engine(1);
  std::vector<int> experts(kExperts), ids;
  std::iota(experts.begin(), experts.end(), 0);
  for (int token = 0; token < tokens; ++token) {
    std::ranges::shuffle(experts, engine);
    ids.insert(ids.end(), experts.begin(), experts.begin() + kChoices);
  }
  std::vector<std::int32_t> sources(ids.size()), rows(ids.size());
  std::iota(sources.begin(), sources.end(), 0);
  std::ranges::sort(sources, {}, [&](int pair) { return std::pair(ids[pair], pair); });
  for (int row = 0; row < sources.size(); ++row) rows[sources[row]] = row;
  return {{"rows", rows}, {"sources", sources}};
}

// `by_row` names the one matrix that has a row for each choice of each token.
autotune::Call call_for(const autotune::AnyProblem& problem, int tokens, std::string_view by_row) {
  return autotune::call_with(problem, [&](const ir::Parameter& tensor) {
    const bool is_permuted = tensor.name.starts_with(by_row) || tensor.name == "sources";
    return std::vector<std::int64_t>(2, is_permuted ? tokens * kChoices : tokens);
  });
}

}  // namespace

std::vector<Case> permutation_cases(const Target& target, bool small) {
  const int tokens = small ? 256 : 16384;
  const int width = small ? 256 : 4096;
  const Scratch::Integers routing = random_routing(tokens);
  std::vector<Case> cases;
  const auto add = [&](const autotune::AnyProblem& problem, std::string_view by_row,
                       std::string variant) {
    cases.push_back(
        make_case(call_for(problem, tokens, by_row), fmt::format("{}x{}", tokens, width),
                  fmt::format("top {} of {}, {}", kChoices, kExperts, variant), "permutation"));
    cases.back().integers = routing;
  };

  add(ops::Permute{{width, kChoices}}, "y", "bf16");
  add(ops::Permute{{.width = width, .choices = kChoices, .weighted = true}}, "y", "weighted");
  if (target.has_fp8()) {
    add(ops::Permute{{width, kChoices, bf16, e4m3}}, "y", "to e4m3");
    add(ops::Permute{{width, kChoices, bf16, e5m2, true}, {}, true, true}, "y",
        "weighted, to e5m2 and its transpose");
  }
  add(ops::Unpermute{{width, kChoices}}, "x", "bf16");
  add(ops::Unpermute{{.width = width, .choices = kChoices, .weighted = true}}, "x", "weighted");
  add(ops::ProbabilityGradient{width, kChoices}, "by_row", "bf16");
  return cases;
}

}  // namespace octile::bench
