#include "octile/runtime/tensor/matmul.h"

#include "octile/compiler/support/error.h"
#include "octile/ops/gemm/gemm.h"

namespace octile {
namespace {

// One operand of c[m, n] = a[m, k] * b[n, k]^T.
struct Factor {
  Tensor stored;
  Tensor inverse_scale;
  bool is_transposed = false;

  [[nodiscard]] std::int64_t outer() const { return stored.extent(is_transposed ? 1 : 0); }
  [[nodiscard]] std::int64_t inner() const { return stored.extent(is_transposed ? 0 : 1); }
};

Factor summed_along_rows(const QuantizedTensor& matrix) {
  return {matrix.data, matrix.inverse_scale};
}

Factor summed_along_columns(const QuantizedTensor& matrix) {
  if (!is_fp8(matrix.element())) return {matrix.data, {}, true};
  require(static_cast<bool>(matrix.transposed),
          "a backward pass needs what a forward pass saves in training, not in evaluation");
  return {matrix.transposed, matrix.inverse_scale};
}

// `problem` brings what depends on which of the three products this is.
void multiply(const Context& context, ops::GemmProblem problem, const Factor& a, const Factor& b,
              const Epilogue& epilogue, const Destination& c) {
  require(a.inner() == b.inner() && c.tensor.rows() == a.outer() && c.tensor.columns() == b.outer(),
          "cannot multiply {} by {} with {} by {} into {} by {}", a.outer(), a.inner(), b.inner(),
          b.outer(), c.tensor.rows(), c.tensor.columns());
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
  problem.promote = problem.promote && is_fp8(problem.a);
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
                        {"bias", epilogue.bias},
                        {"preactivation", preactivation},
                        {"residual", epilogue.residual},
                        {"column_sums", epilogue.column_sums},
                        {"c", c.tensor.data},
                        {"c_transposed", c.tensor.transposed},
                        {"c_inverse_scale", c.tensor.inverse_scale},
                        {"c_scale", c.cast.scale},
                        {"c_amax", c.cast.amax},
                        {"c_non_finite", c.cast.non_finite}});
}

int narrow(std::int64_t extent) { return static_cast<int>(extent); }

}  // namespace

void linear_forward(const Context& context, const QuantizedTensor& x, const QuantizedTensor& weight,
                    const Epilogue& epilogue, const Destination& y) {
  multiply(context,
           {.m = ops::token_bucket(x.rows()), .n = narrow(weight.rows()), .k = narrow(x.columns())},
           summed_along_rows(x), summed_along_rows(weight), epilogue, y);
}

void linear_input_gradient(const Context& context, const QuantizedTensor& d_y,
                           const QuantizedTensor& weight, const Epilogue& epilogue,
                           const Destination& d_x) {
  multiply(context,
           {.m = ops::token_bucket(d_y.rows()),
            .n = narrow(weight.columns()),
            .k = narrow(weight.rows()),
            .promote = true},
           summed_along_rows(d_y), summed_along_columns(weight), epilogue, d_x);
}

void linear_weight_gradient(const Context& context, const QuantizedTensor& d_y,
                            const QuantizedTensor& x, const Destination& d_weight,
                            bool accumulate) {
  if (accumulate && x.rows() == 0 && d_y.rows() == 0) return;
  multiply(context,
           {.m = narrow(d_y.columns()),
            .n = narrow(x.columns()),
            .k = ops::token_bucket(x.rows()),
            .promote = true,
            .accumulate = accumulate},
           summed_along_columns(d_y), summed_along_columns(x), {}, d_weight);
}

}  // namespace octile
