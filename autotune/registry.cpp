#include "octile/autotune/registry.h"

#include <algorithm>
#include <array>
#include <limits>

#include "octile/compiler/support/text.h"
#include "octile/ops/adamw.h"
#include "octile/ops/attention/attention.h"
#include "octile/ops/attention/decode.h"
#include "octile/ops/block_cast.h"
#include "octile/ops/cast.h"
#include "octile/ops/cross_entropy.h"
#include "octile/ops/dropout.h"
#include "octile/ops/embedding.h"
#include "octile/ops/gelu.h"
#include "octile/ops/gemm/gemm.h"
#include "octile/ops/gradient_norm.h"
#include "octile/ops/greedy.h"
#include "octile/ops/groups.h"
#include "octile/ops/layer_norm.h"
#include "octile/ops/permutation/permutation.h"
#include "octile/ops/random_fill.h"
#include "octile/ops/rotary.h"
#include "octile/ops/router.h"
#include "octile/ops/scales.h"
#include "octile/ops/sparse.h"
#include "octile/ops/swiglu.h"

namespace octile::autotune {
namespace {

void parse(std::string_view name, std::string_view text, bool& value) {
  value = index_of_choice(name, text, {"false", "true"}) == 1;
}

void parse(std::string_view name, std::string_view text, int& value) {
  value = static_cast<int>(parse_integer(name, text, 0, 1 << 30));
}

[[maybe_unused]] void parse(std::string_view name, std::string_view text, float& value) {
  constexpr double kLargest = std::numeric_limits<float>::max();
  value = static_cast<float>(parse_real(name, text, -kLargest, kLargest));
}

void parse(std::string_view, std::string_view text, DType& value) { value = parse_dtype(text); }

template <ops::Problem P>
AnyProblem make(const FieldSettings& settings) {
  P problem;
  for (const auto& [wanted, text] : settings) {
    std::vector<std::string> names;
    problem.fields([&](std::string_view name, auto& value) {
      names.emplace_back(name);
      if (name == wanted) parse(name, text, value);
    });
    if (std::ranges::count(names, wanted) == 0) {
      reject_unknown(std::string(P::kName) + " field", wanted, names);
    }
  }
  return problem;
}

struct Op {
  std::string_view name;
  AnyProblem (*make)(const FieldSettings&);
};

template <ops::Problem... Problems>
constexpr std::array<Op, sizeof...(Problems)> kTableOf = {Op{Problems::kName, make<Problems>}...};

using namespace ops;
constexpr auto kOps =
    kTableOf<AdamWUpdate, AttentionForward, AttentionBackward, Cast, TransposeMatrix, ColumnSums,
             CrossEntropy, Dropout, EmbeddingForward, EmbeddingBackward, GeluForward, GeluBackward,
             GemmProblem, CompressSparse, SumOfSquares, GradientClip, LayerNormForward,
             LayerNormBackward, RandomFill, Amax, ScaleUpdate, RangeCensus, Route, SortChunks,
             Permute, Unpermute, ProbabilityGradient, PermuteProbabilities, PermuteScales,
             BlockCast, GroupSums, ExtendLastGroup, RouterForward, RouterBackward, Rotate,
             SwigluBackward, TokenOperand, AttentionDecode, GreedyChoice>;

}  // namespace

std::vector<std::string> op_names() {
  std::vector<std::string> names(kOps.size());
  std::ranges::transform(kOps, names.begin(), &Op::name);
  std::ranges::sort(names);
  return names;
}

bool is_registered(std::string_view op) { return std::ranges::count(kOps, op, &Op::name) != 0; }

AnyProblem make_problem(std::string_view op, const FieldSettings& settings) {
  const auto* found = std::ranges::find(kOps, op, &Op::name);
  if (found == kOps.end()) reject_unknown("op", op, op_names());
  return found->make(settings);
}

}  // namespace octile::autotune
