#include "octile/autotune/registry.h"

#include <algorithm>
#include <array>
#include <limits>

#include "octile/autotune/step_flags.h"
#include "octile/compiler/support/error.h"
#include "octile/compiler/support/text.h"
#include "octile/ops/activation_ops.h"
#include "octile/ops/adamw.h"
#include "octile/ops/attention/attention.h"
#include "octile/ops/attention/decode.h"
#include "octile/ops/attention/paged.h"
#include "octile/ops/block_cast.h"
#include "octile/ops/cast.h"
#include "octile/ops/column_sums.h"
#include "octile/ops/cross_entropy.h"
#include "octile/ops/dropout.h"
#include "octile/ops/embedding.h"
#include "octile/ops/gather_targets.h"
#include "octile/ops/gemm/gemm.h"
#include "octile/ops/gradient_norm.h"
#include "octile/ops/greedy.h"
#include "octile/ops/groups.h"
#include "octile/ops/layer_norm.h"
#include "octile/ops/linear_cross_entropy.h"
#include "octile/ops/mx/cast.h"
#include "octile/ops/mx/hadamard.h"
#include "octile/ops/mx/packed.h"
#include "octile/ops/parsed.h"
#include "octile/ops/permutation/permutation.h"
#include "octile/ops/qk_norm.h"
#include "octile/ops/random_fill.h"
#include "octile/ops/rotary.h"
#include "octile/ops/router.h"
#include "octile/ops/sample.h"
#include "octile/ops/scales.h"
#include "octile/ops/sparse.h"

namespace octile::autotune {
namespace {

void parse(std::string_view name, std::string_view text, bool& value) {
  value = index_of_choice(name, text, {"false", "true"}) == 1;
}

void parse(std::string_view name, std::string_view text, int& value) {
  // Ops double the length of a row, or round it up to a power of two, in 32 bits.
  const bool is_row_length = name == "width" || name == "columns";
  value = static_cast<int>(parse_integer(name, text, 0, is_row_length ? 1 << 29 : 1 << 30));
}

[[maybe_unused]] void parse(std::string_view name, std::string_view text, float& value) {
  constexpr double kLargest = std::numeric_limits<float>::max();
  value = static_cast<float>(parse_real(name, text, -kLargest, kLargest));
}

void parse(std::string_view, std::string_view text, DType& value) { value = parse_dtype(text); }

template <ops::FunctionField T>
void parse(std::string_view, std::string_view text, T& value) {
  value = T::parse(text);
}

void parse(std::string_view, std::string_view text, ops::AttentionMask& value) {
  value = ops::is_ir(text) ? ops::parse_mask(text) : ops::AttentionMask::parse(text);
}

void parse(std::string_view, std::string_view text, ops::ScoreFunction& value) {
  value = ops::is_ir(text) ? ops::parse_score_function(text) : ops::ScoreFunction::parse(text);
}

void parse(std::string_view, std::string_view text, ops::StepList& value) {
  value = ops::is_ir(text) ? ops::StepList{ops::parse_step(text)} : ops::StepList::parse(text);
}

template <ops::Problem P>
AnyProblem make(const FieldSettings& settings) {
  P problem;
  for (const auto& [wanted, text] : settings) {
    problem.fields([&](std::string_view name, auto& value) {
      if (name == wanted) parse(name, text, value);
    });
  }
  return problem;
}

void require_known_fields(const AnyProblem& defaults, const FieldSettings& settings) {
  std::vector<std::string> names;
  for (const Field& field : defaults.fields()) names.emplace_back(field.name);
  for (const auto& [wanted, text] : settings) {
    if (std::ranges::count(names, wanted) != 0) continue;
    reject_unknown(std::string(defaults.op()) + " field", wanted, names);
  }
}

// Cost models multiply an op's sizes in 64 bits.
void require_countable(const AnyProblem& problem) {
  double product = 1;
  for (const Field& field : problem.fields()) {
    if (const int* size = std::get_if<int>(&field.value)) product *= std::max(*size, 1);
  }
  require(product <= 0x1p62, "the sizes of this {} multiply to more than 2^62", problem.op());
}

struct Op {
  std::string_view name;
  AnyProblem (*make)(const FieldSettings&);
  ExampleHooks examples;
};

template <ops::Problem... Problems>
constexpr std::array<Op, sizeof...(Problems)> kTableOf = {
    Op{Problems::kName, make<Problems>, ExampleHooks::of<Problems>()}...};

using namespace ops;
constexpr auto kOps =
    kTableOf<MxCast, HadamardTransform, PackFp4, AdamWUpdate, AttentionForward, AttentionBackward,
             AttentionBlockLists, Cast, TransposeMatrix, ColumnSums, CrossEntropy, Dropout,
             EmbeddingForward, EmbeddingBackward, GeluForward, GeluBackward, GemmProblem,
             CompressSparse, SumOfSquares, GradientClip, LayerNormForward, Normalize,
             LayerNormBackward, RandomFill, Amax, ScaleUpdate, RangeCensus, Route, SortChunks,
             Permute, Unpermute, ProbabilityGradient, PermuteProbabilities, PermuteScales,
             BlockCast, GroupSums, ExtendLastGroup, RouterForward, RouterBackward, Rotate,
             SwigluBackward, TokenOperand, AttentionDecode, GreedyChoice, QkNormForward,
             QkNormBackward, TokenPositions, GatherTargets, TargetLogits, FinishSoftmax,
             PagedAppend, PagedAttention, Sample>;

}  // namespace

std::vector<std::string> op_names() {
  std::vector<std::string> names(kOps.size());
  std::ranges::transform(kOps, names.begin(), &Op::name);
  std::ranges::sort(names);
  return names;
}

bool is_registered(std::string_view op) { return std::ranges::count(kOps, op, &Op::name) != 0; }

ExampleHooks example_hooks(std::string_view op) {
  const auto* found = std::ranges::find(kOps, op, &Op::name);
  return found == kOps.end() ? ExampleHooks{} : found->examples;
}

AnyProblem make_problem(std::string_view op, const FieldSettings& settings) {
  const auto* found = std::ranges::find(kOps, op, &Op::name);
  if (found == kOps.end()) reject_unknown("op", op, op_names());
  require_known_fields(found->make({}), settings);
  AnyProblem problem = found->make(without_flags(op, settings));
  require_countable(problem);
  return problem;
}

}  // namespace octile::autotune
