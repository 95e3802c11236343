#include "bench/corner_check.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "bench/gemm_sizes.h"
#include "octile/autotune/example_call.h"
#include "octile/ops/attention/attention.h"
#include "octile/ops/cast.h"
#include "octile/ops/gemm/gemm.h"
#include "octile/ops/layer_norm.h"

namespace octile::bench {
namespace {

constexpr std::int64_t kCorner = 16;

Tensor last(const Tensor& tensor, int axis, std::int64_t count) {
  count = std::min(count, tensor.extent(axis));
  return tensor.slice(axis, tensor.extent(axis) - count, count);
}

// The last rows of an operand, each of k elements, however it is stored.
std::vector<float> last_rows(const Context& context, const Tensor& stored, bool transposed) {
  const Tensor part = last(stored, transposed ? 1 : 0, kCorner);
  std::vector<float> values = context.read_floats(part);
  if (!transposed) return values;
  std::vector<float> rows(values.size());
  const std::int64_t k = part.extent(0), count = part.extent(1);
  for (std::int64_t i = 0; i < k * count; ++i) rows[i % count * k + i / count] = values[i];
  return rows;
}

// The inverse scales in a Scratch are 1.
double gemm_error(const Context& context, const ops::GemmProblem& problem, const Scratch& scratch) {
  const Tensor c = last(last(scratch.tensor("c"), 0, kCorner), 1, kCorner);
  const std::vector<float> a = last_rows(context, scratch.tensor("a"), problem.a_transposed);
  const std::vector<float> b = last_rows(context, scratch.tensor("b"), problem.b_transposed);
  const std::size_t k = a.size() / c.extent(0);
  std::vector<float> expected;
  for (auto row = a.begin(); row != a.end(); row += k) {
    for (auto column = b.begin(); column != b.end(); column += k) {
      expected.push_back(static_cast<float>(std::inner_product(row, row + k, column, 0.0)));
    }
  }
  return autotune::relative_distance(context.read_floats(c), expected);
}

// Whole blocks of scales, and a part of the last group.
std::optional<autotune::Call> gemm_corner(const Context& context, const autotune::Call& call,
                                          const Scratch& scratch) {
  ops::GemmProblem p = *call.problem.as<ops::GemmProblem>();
  const GemmSizes sizes(call);
  p.m = std::min(kCorner, sizes.m), p.n = (sizes.n - 1) % ops::kScaleBlock + 1, p.k = sizes.k;
  if (p.epilogue.has_parts()) return std::nullopt;  // no corner holds matching columns of each
  if (p.groups == 0) return autotune::example_call(p);

  std::vector<std::int32_t> ends = context.read_integers(scratch.tensor("group_ends"));
  ends.insert(ends.begin(), 0);
  const int last_size = ends.back() - ends[ends.size() - 2];
  if (last_size == 0 || ends.back() != (p.grouped_k ? sizes.k : sizes.m)) return std::nullopt;
  p.groups = 1;
  if (p.grouped_k) {
    p.k = last_size;
  } else {
    p.m = p.group_alignment;
  }
  return autotune::example_call(p);
}

// A call that computes the corner from the corners of the inputs.
std::optional<autotune::Call> corner_call(const Context& context, const autotune::Call& call,
                                          const Scratch& scratch) {
  const autotune::AnyProblem& problem = call.problem;
  const auto one_head = [&](auto p) {
    p.batch = p.packed ? static_cast<int>(scratch.tensor("cu_seqlens_q").extent(0)) - 1 : 1;
    p.heads = p.group, p.length = static_cast<int>(scratch.tensor("q").extent(2));
    return autotune::example_call(p);
  };
  const auto few_rows = [&](auto p) {
    p.rows = static_cast<int>(std::min(kCorner, scratch.tensor("x").extent(0)));
    return autotune::example_call(p);
  };
  if (problem.op() == ops::GemmProblem::kName) return gemm_corner(context, call, scratch);
  if (const auto p = problem.as<ops::AttentionForward>()) return one_head(*p);
  if (const auto p = problem.as<ops::AttentionBackward>()) return one_head(*p);
  if (const auto p = problem.as<ops::LayerNormForward>(); p && !p->blocks) return few_rows(*p);
  if (const auto p = problem.as<ops::LayerNormBackward>()) return few_rows(*p);
  if (const auto p = problem.as<ops::Cast>(); p && p->groups == 0 && !p->blocks)
    return few_rows(*p);
  return std::nullopt;
}

Tensor corner_of(Tensor tensor, const ir::TensorView& like) {
  for (int axis = 0; axis < like.rank; ++axis) tensor = last(tensor, axis, like.extents[axis]);
  return tensor;
}

Tensor copy_to(const Context& to, const Context& from, const Tensor& tensor) {
  std::vector<std::byte> bytes(dense_bytes(tensor.view()));
  from.download(bytes, tensor);
  Tensor copy = to.empty(tensor.element(), {tensor.extents().begin(), tensor.extents().end()});
  to.upload(copy, bytes);
  return copy;
}

}  // namespace

bool is_plain_gemm(const autotune::Call& call) {
  const auto p = call.problem.as<ops::GemmProblem>();
  if (!p || is_fp8(p->output)) return false;
  const ops::GemmProblem plain{.m = p->m,
                               .n = p->n,
                               .k = p->k,
                               .a = p->a,
                               .b = p->b,
                               .a_transposed = p->a_transposed,
                               .b_transposed = p->b_transposed,
                               .promote = p->promote,
                               .block_scaled = p->block_scaled,
                               .b_row_scales = p->b_row_scales,
                               .b_sparse = p->b_sparse,
                               .output = p->output};
  return autotune::lookup_key(*p) == autotune::lookup_key(plain);
}

std::optional<double> corner_error(const Context& context, const Context& host,
                                   const Routine& routine, const autotune::Call& call,
                                   const Scratch& scratch) {
  scratch.restore(routine.plan());
  const auto gemm = call.problem.as<ops::GemmProblem>();
  if (is_plain_gemm(call) && !gemm->block_scaled && !gemm->b_sparse) {
    context.run(routine, scratch.arguments(0));
    return gemm_error(context, *gemm, scratch);
  }
  const std::optional<autotune::Call> corner = corner_call(context, call, scratch);
  if (!corner || context.target().is_cpu()) return std::nullopt;

  std::map<std::string_view, Tensor> on_host;
  std::vector<Named> arguments;
  for (const auto& [name, value] : corner->arguments) {
    if (const auto* like = std::get_if<ir::TensorView>(&value)) {
      on_host[name] = copy_to(host, context, corner_of(scratch.tensor(name), *like));
      if (name == "group_ends") host.write(on_host[name], typical_integers(*corner, name));
      arguments.emplace_back(name, on_host[name]);
    } else {
      const auto given = std::ranges::find(call.arguments, name, &autotune::Call::Argument::name);
      arguments.emplace_back(
          ir::Argument{name, given == call.arguments.end() ? value : given->value});
    }
  }
  context.run(routine, scratch.arguments(0));
  host.run(*choose_routine(host.device(), corner->problem), arguments);

  double error = 0;
  for (const auto& [name, expected] : on_host) {
    // These may hold sums over all the rows.
    if (expected.rank() == 1 || name == "column_sums" || !writes(routine.plan(), name)) continue;
    const Tensor actual = corner_of(scratch.tensor(name), expected.view());
    error = std::max(error, autotune::relative_distance(context.read_floats(actual),
                                                        host.read_floats(expected)));
  }
  return error;
}

}  // namespace octile::bench
