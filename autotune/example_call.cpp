#include "octile/autotune/example_call.h"

#include <algorithm>
#include <bit>

#include "octile/compiler/support/error.h"
#include "octile/ops/attention/attention.h"
#include "octile/ops/cast.h"
#include "octile/ops/gemm/gemm.h"
#include "octile/ops/layer_norm.h"
#include "octile/ops/tensor_layout.h"

namespace octile::autotune {
namespace {

using Extents = std::vector<std::int64_t>;
// A tensor parameter's extents. Those that its kernel fixes are then put right.
using Sizes = std::function<Extents(const ir::Parameter&)>;

ir::ArgumentValue example_of(const ir::Parameter& parameter, const Sizes& sizes) {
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

// An op's arguments are the same on every target, so the CPU's kernels tell what they are.
Call call_with(const AnyProblem& problem, const Sizes& sizes) {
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

Call gemm_call(const ops::GemmProblem& p) {
  require(p.m > 0 && p.n > 0 && p.k > 0, "a gemm needs m, n and k of at least 1");
  ops::GemmProblem bucketed = p;
  const bool is_weight_gradient = p.output == f32 && (p.a_transposed || p.promote);
  int& tokens = is_weight_gradient ? bucketed.k : bucketed.m;
  tokens = ops::token_bucket(tokens);
  return call_with(bucketed, [&](const ir::Parameter& tensor) {
    if (tensor.name == "a") return p.a_transposed ? Extents{p.k, p.m} : Extents{p.m, p.k};
    if (tensor.name == "b") return p.b_transposed ? Extents{p.k, p.n} : Extents{p.n, p.k};
    if (tensor.name == "c_transposed") return Extents{p.n, p.m};
    return tensor.rank() == 1 ? Extents{p.n} : Extents{p.m, p.n};
  });
}

Call attention_call(const auto& p) {
  require(p.group > 0 && p.heads % p.group == 0, "{} heads do not form groups of {}", p.heads,
          p.group);
  auto bucketed = p;
  bucketed.batch = static_cast<int>(std::bit_ceil(static_cast<unsigned>(p.batch)));
  bucketed.length = ops::token_bucket(p.length);
  return call_with(bucketed, [&](const ir::Parameter& tensor) {
    const bool is_shared = tensor.name.ends_with('k') || tensor.name.ends_with('v');
    return Extents{p.batch, is_shared ? p.heads / p.group : p.heads, p.length, p.head_size};
  });
}

// These fix every extent but the number of rows.
Call row_call(const auto& p) {
  auto bucketed = p;
  bucketed.rows = ops::token_bucket(p.rows);
  return call_with(bucketed, [&](const ir::Parameter&) { return Extents{p.rows, p.rows}; });
}

}  // namespace

Call example_call(const AnyProblem& problem) {
  if (const auto p = problem.as<ops::GemmProblem>()) return gemm_call(*p);
  if (const auto p = problem.as<ops::AttentionForward>()) return attention_call(*p);
  if (const auto p = problem.as<ops::AttentionBackward>()) return attention_call(*p);
  if (const auto p = problem.as<ops::LayerNormForward>()) return row_call(*p);
  if (const auto p = problem.as<ops::LayerNormBackward>()) return row_call(*p);
  if (const auto p = problem.as<ops::Cast>()) return row_call(*p);
  return Call(problem);
}

}  // namespace octile::autotune
