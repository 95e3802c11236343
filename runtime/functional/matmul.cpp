#include "octile/runtime/functional/matmul.h"

#include "octile/compiler/support/error.h"
#include "octile/ops/gemm/gemm.h"
#include "octile/runtime/functional/blocks.h"

namespace octile {
namespace {

// One operand of c[m, n] = a[m, k] * b[n, k]^T, perhaps with a leading group axis.
struct Factor {
  Tensor stored;
  Tensor inverse_scale;
  Granularity granularity = Granularity::tensor;
  bool is_transposed = false;
  const SparseMatrix* sparse = nullptr;  // whose values are what is stored

  [[nodiscard]] int outer() const { return from_end(is_transposed ? 1 : 2); }
  [[nodiscard]] int inner() const {
    return sparse != nullptr ? static_cast<int>(sparse->columns) : from_end(is_transposed ? 2 : 1);
  }
  [[nodiscard]] int from_end(int axis) const {
    return static_cast<int>(stored.extent(stored.rank() - axis));
  }
};

std::int64_t count_of(const Tensor& group_ends) { return group_ends ? group_ends.size() : 0; }

Tensor grouped(const Tensor& stacked, std::int64_t groups) {
  return groups == 0 ? stacked : unstack(stacked, groups);
}

// The scales of squares always have a group axis, and a GEMM wants one only with groups.
Tensor scales_for(const QuantizedTensor& matrix, const Tensor& scales, std::int64_t groups) {
  return matrix.granularity != Granularity::squares || groups > 0 ? scales : scales[0];
}

Factor summed_along_rows(const QuantizedTensor& matrix, std::int64_t groups = 0) {
  return {grouped(matrix.data, groups), scales_for(matrix, matrix.inverse_scale, groups),
          matrix.granularity};
}

Factor summed_along_columns(const QuantizedTensor& matrix, std::int64_t groups = 0) {
  if (!is_fp8(matrix.element()))
    return {.stored = grouped(matrix.data, groups), .is_transposed = true};
  require(static_cast<bool>(matrix.transposed),
          "a backward pass needs what a forward pass saves in training, not in evaluation");
  const Tensor& scales = matrix.granularity == Granularity::tensor
                             ? matrix.inverse_scale
                             : matrix.transposed_inverse_scale;
  return {groups == 0 ? matrix.transposed : unstack_transposed(matrix.transposed, groups),
          scales_for(matrix, scales, groups), matrix.granularity};
}

// `problem` brings what depends on which of the three products this is.
void multiply(const Context& context, ops::GemmProblem problem, const Factor& a, const Factor& b,
              const Epilogue& epilogue, const Destination& c, const Tensor& group_ends) {
  const std::int64_t groups = count_of(group_ends);
  const std::int64_t results = problem.grouped_terms ? groups : 1;
  require(a.inner() == b.inner() && c.tensor.rows() == results * a.outer() &&
              c.tensor.columns() == b.outer(),
          "cannot multiply {} by {} with {} by {} into {} by {}", a.outer(), a.inner(), b.inner(),
          b.outer(), c.tensor.rows() / results, c.tensor.columns());
  const Tensor& preactivation =
      epilogue.keep_preactivation ? epilogue.keep_preactivation : epilogue.gelu_gradient_at;
  for (const Tensor* operand : {&preactivation, &epilogue.residual}) {
    if (!*operand) continue;
    require(operand->extent(0) == a.outer() && operand->extent(1) == b.outer(),
            "an epilogue's operand is {} by {}, but the product is {} by {}", operand->extent(0),
            operand->extent(1), a.outer(), b.outer());
    problem.activation = operand->element();
  }

  problem.a = a.stored.element();
  problem.b = b.stored.element();
  problem.a_transposed = a.is_transposed;
  problem.b_transposed = b.is_transposed;
  problem.b_sparse = b.sparse != nullptr;
  problem.groups = static_cast<int>(groups);
  problem.block_scaled = a.granularity != Granularity::tensor;
  problem.b_row_scales = b.granularity == Granularity::strips;
  problem.promote = problem.block_scaled || (problem.promote && is_fp8(problem.a));
  problem.bias = static_cast<bool>(epilogue.bias);
  problem.keep_preactivation = static_cast<bool>(epilogue.keep_preactivation);
  problem.gelu = epilogue.gelu;
  problem.as_derivative = epilogue.as_derivative;
  problem.gelu_gradient = static_cast<bool>(epilogue.gelu_gradient_at);
  problem.residual = static_cast<bool>(epilogue.residual);
  problem.column_sums = static_cast<bool>(epilogue.column_sums);
  problem.output = c.tensor.element();
  problem.transposed_copy = static_cast<bool>(c.tensor.transposed);
  context.run(problem, {{"a", a.stored},
                        {"a_inverse_scale", a.inverse_scale},
                        {"b", b.stored},
                        {"b_inverse_scale", b.inverse_scale},
                        {"b_positions", problem.b_sparse ? b.sparse->positions : Tensor()},
                        {"group_ends", group_ends},
                        {"bias", grouped(epilogue.bias, groups)},
                        {"preactivation", preactivation},
                        {"residual", epilogue.residual},
                        {"column_sums", grouped(epilogue.column_sums, groups)},
                        {"c", grouped(c.tensor.data, problem.grouped_terms ? groups : 0)},
                        {"c_transposed", c.tensor.transposed},
                        {"c_inverse_scale", c.tensor.inverse_scale},
                        {"c_scale", c.cast.scale},
                        {"c_amax", c.cast.amax},
                        {"c_non_finite", c.cast.non_finite}});
}

}  // namespace

void linear_forward(const Context& context, const QuantizedTensor& x, const QuantizedTensor& weight,
                    const Epilogue& epilogue, const Destination& y, const Tensor& group_ends) {
  const Factor b = summed_along_rows(weight, count_of(group_ends));
  multiply(context, {.m = ops::gemm_token_bucket(x.rows()), .n = b.outer(), .k = b.inner()},
           summed_along_rows(x), b, epilogue, y, group_ends);
}

void linear_forward(const Context& context, const QuantizedTensor& x, const SparseMatrix& weight,
                    const Epilogue& epilogue, const Destination& y) {
  const Factor b{.stored = weight.values, .inverse_scale = weight.inverse_scale, .sparse = &weight};
  multiply(context, {.m = ops::gemm_token_bucket(x.rows()), .n = b.outer(), .k = b.inner()},
           summed_along_rows(x), b, epilogue, y, {});
}

void linear_input_gradient(const Context& context, const QuantizedTensor& d_y,
                           const QuantizedTensor& weight, const Epilogue& epilogue,
                           const Destination& d_x, const Tensor& group_ends) {
  const Factor b = summed_along_columns(weight, count_of(group_ends));
  multiply(
      context,
      {.m = ops::gemm_token_bucket(d_y.rows()), .n = b.outer(), .k = b.inner(), .promote = true},
      summed_along_rows(d_y), b, epilogue, d_x, group_ends);
}

void linear_weight_gradient(const Context& context, const QuantizedTensor& d_y,
                            const QuantizedTensor& x, const Destination& d_weight, bool accumulate,
                            const Tensor& group_ends) {
  if (accumulate && x.rows() == 0 && d_y.rows() == 0) return;
  const Factor a = summed_along_columns(d_y), b = summed_along_columns(x);
  multiply(context,
           {.m = a.outer(),
            .n = b.outer(),
            .k = ops::token_bucket(x.rows()),
            .promote = true,
            .grouped_terms = static_cast<bool>(group_ends),
            .accumulate = accumulate},
           a, b, {}, d_weight, group_ends);
}

}  // namespace octile
