#include "octile/autotune/example_call.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <random>

#include "octile/compiler/support/arithmetic.h"
#include "octile/compiler/support/error.h"
#include "octile/ops/adamw.h"
#include "octile/ops/attention/attention.h"
#include "octile/ops/cast.h"
#include "octile/ops/gemm/gemm.h"
#include "octile/ops/layer_norm.h"
#include "octile/ops/sparse.h"
#include "octile/ops/tensor_layout.h"

namespace octile::autotune {
namespace {

using Extents = std::vector<std::int64_t>;

ir::ArgumentValue example_of(const ir::Parameter& parameter, const TensorSizes& sizes) {
  constexpr float kEpsilon = 1e-5F;
  if (!parameter.is_tensor()) {
    return parameter.element == f32 ? ir::ArgumentValue(kEpsilon) : std::int64_t{0};
  }
  Extents extents = sizes(parameter);
  extents.resize(parameter.rank(), 1);
  for (int axis = 0; axis < parameter.rank(); ++axis) {
    if (parameter.extents[axis] != ir::dynamic) extents[axis] = parameter.extents[axis];
  }
  return padded_layout(parameter.element, extents);
}

Extents gemm_extents(const ops::GemmProblem& p, std::string_view name) {
  const auto for_each_group = [&](bool divided, Extents extents) {
    if (p.groups > 0 && divided) extents.insert(extents.begin(), p.groups);
    return extents;
  };
  const int k_blocks = ceil_div(p.k, ops::kScaleBlock);
  if (name == "a") return p.a_transposed ? Extents{p.k, p.m} : Extents{p.m, p.k};
  if (name == "b_positions") return {ops::position_words(p.k), p.n};
  if (name == "b" && p.b_sparse) return {p.n, ops::kept_columns(p.k)};
  if (name == "b") {
    return for_each_group(!p.grouped_terms, p.b_transposed ? Extents{p.k, p.n} : Extents{p.n, p.k});
  }
  if (name == "c") return for_each_group(p.grouped_terms, {p.m, p.n});
  if (name == "c_transposed") return {p.n, p.m};
  if (name == "bias" || name == "column_sums") return for_each_group(!p.grouped_terms, {p.n});
  if (name == "group_ends") return {p.groups};
  if (name == "preactivation" || name == "residual") return {p.m, p.n};
  if (!p.block_scaled) return {1};
  if (name == "a_inverse_scale") return {k_blocks, p.m};
  if (name != "b_inverse_scale") return {1};
  if (p.b_row_scales) return {k_blocks, p.n};
  return for_each_group(!p.grouped_terms, {ceil_div(p.n, ops::kScaleBlock), k_blocks});
}

Call gemm_call(const ops::GemmProblem& p) {
  require(p.m > 0 && p.n > 0 && p.k > 0, "a gemm needs m, n and k of at least 1");
  const int grouped = p.grouped_terms ? p.k : p.m;
  require(p.groups == 0 || grouped % ops::kGroupAlignment == 0,
          "groups take multiples of {} tokens, and {} is none", ops::kGroupAlignment, grouped);
  ops::GemmProblem bucketed = p;
  const bool is_weight_gradient =
      p.grouped_terms || (p.output == f32 && (p.a_transposed || p.promote));
  int& tokens = is_weight_gradient ? bucketed.k : bucketed.m;
  tokens = is_weight_gradient ? ops::token_bucket(tokens) : ops::gemm_token_bucket(tokens);
  return call_with(bucketed,
                   [&](const ir::Parameter& tensor) { return gemm_extents(p, tensor.name); });
}

Call attention_call(const auto& p) {
  require(p.group > 0 && p.heads % p.group == 0, "{} heads do not form groups of {}", p.heads,
          p.group);
  auto bucketed = p;
  bucketed.batch = static_cast<int>(std::bit_ceil(static_cast<unsigned>(p.batch)));
  bucketed.length = ops::token_bucket(p.length);
  return call_with(bucketed, [&](const ir::Parameter& tensor) {
    if (tensor.name == "v_transposed")
      return Extents{p.batch, p.heads / p.group, p.head_size, p.length};
    const bool is_shared = tensor.name.ends_with('k') || tensor.name.ends_with('v');
    return Extents{p.batch, is_shared ? p.heads / p.group : p.heads, p.length, p.head_size};
  });
}

std::vector<std::int32_t> random_positions(std::size_t count) {
  constexpr std::array<unsigned, 6> kPairs = {0x4, 0x8, 0x9, 0xC, 0xD, 0xE};
  std::minstd_rand engine;
  std::vector<std::int32_t> words(count, ir::kPositionFlip);
  for (std::int32_t& word : words) {
    for (auto draw = engine(), shift = 0UL; shift < 32; shift += 4, draw /= kPairs.size()) {
      word ^= static_cast<std::int32_t>(kPairs[draw % kPairs.size()] << shift);
    }
  }
  return words;
}

// These fix every extent but the number of rows.
Call row_call(const auto& p) {
  auto bucketed = p;
  bucketed.rows = ops::token_bucket(p.rows);
  return call_with(bucketed, [&](const ir::Parameter&) { return Extents{p.rows, p.rows}; });
}

}  // namespace

// An op's arguments are the same on every target, so the CPU's kernels tell what they are.
Call call_with(const AnyProblem& problem, const TensorSizes& sizes) {
  const ops::Plan plan = problem.list_candidates(Target::cpu()).front().build();
  Call call(problem);
  for (const ir::Kernel& kernel : plan.kernels) {
    for (const ir::Parameter& parameter : kernel.parameters) {
      if (std::ranges::count(plan.workspaces, parameter.name, &ops::Workspace::name) == 0 &&
          std::ranges::count(call.arguments, parameter.name, &Call::Argument::name) == 0) {
        call.arguments.push_back({parameter.name, example_of(parameter, sizes)});
      }
    }
  }
  return call;
}

Call example_call(const AnyProblem& problem) {
  if (const auto p = problem.as<ops::GemmProblem>()) return gemm_call(*p);
  if (const auto p = problem.as<ops::AttentionForward>()) return attention_call(*p);
  if (const auto p = problem.as<ops::AttentionBackward>()) return attention_call(*p);
  if (const auto p = problem.as<ops::LayerNormForward>()) return row_call(*p);
  if (const auto p = problem.as<ops::LayerNormBackward>()) return row_call(*p);
  if (const auto p = problem.as<ops::Cast>()) return row_call(*p);
  return Call(problem);
}

const ir::TensorView& tensor_of(const Call& call, std::string_view name) {
  const auto found = std::ranges::find(call.arguments, name, &Call::Argument::name);
  const auto* view =
      found == call.arguments.end() ? nullptr : get_if<ir::TensorView>(&found->value);
  if (view == nullptr) reject("{} lacks the tensor '{}'", call.problem.name(), name);
  return *view;
}

GemmSizes::GemmSizes(const Call& call) {
  const ops::GemmProblem problem = call.problem.as<ops::GemmProblem>().value();
  const ir::TensorView &a = tensor_of(call, "a"), &c = tensor_of(call, "c");
  m = a.extents[problem.a_transposed ? 1 : 0];
  n = c.extents[c.rank - 1];
  k = a.extents[problem.a_transposed ? 0 : 1];
}

std::vector<std::int32_t> group_ends(const std::vector<double>& shares, std::int64_t total) {
  std::vector<double> sums(shares.size());
  std::partial_sum(shares.begin(), shares.end(), sums.begin());
  const std::int64_t blocks = total / ops::kGroupAlignment;
  std::vector<std::int32_t> ends(shares.size());
  std::ranges::transform(sums, ends.begin(), [&](double sum) {
    return std::lround(blocks * (sum / sums.back())) * ops::kGroupAlignment;
  });
  return ends;
}

bool is_typically_positive(const Call& call, std::string_view name) {
  return tensor_of(call, name).element == f32 || name == "second_moment";
}

std::vector<std::int32_t> typical_integers(const Call& call, std::string_view name) {
  const ir::TensorView& tensor = tensor_of(call, name);
  if (tensor.element != i32) return {};
  const auto count = static_cast<std::size_t>(element_count(tensor));
  if (const auto p = call.problem.as<ops::GemmProblem>(); p && name == "group_ends") {
    const GemmSizes sizes(call);
    return group_ends(std::vector(count, 1.0), p->grouped_terms ? sizes.k : sizes.m);
  }
  if (name == "b_positions") return random_positions(count);
  if (call.problem.op() == ops::AdamWUpdate::kName && name == "counts") {
    return std::vector(count, 1);  // steps so far, whose bias correction is a divisor
  }
  if (call.problem.op().starts_with("attention") && name == "lengths") {
    return std::vector(count, static_cast<std::int32_t>(tensor_of(call, "q").extents[2]));
  }
  return {};
}

}  // namespace octile::autotune
