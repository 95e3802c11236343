#include "octile/runtime/functional/elementwise.h"

#include "octile/compiler/support/error.h"
#include "octile/ops/cast.h"
#include "octile/ops/gelu.h"
#include "octile/ops/swiglu.h"
#include "octile/runtime/functional/operands.h"
#include "octile/runtime/functional/reductions.h"

namespace octile {
namespace {

ops::Cast cast_problem(const Tensor& x, const Destination& y) {
  require(y.tensor.rows() == x.extent(0), "cannot cast {} rows into {}", x.extent(0),
          y.tensor.rows());
  return {.rows = row_bucket(x),
          .columns = columns_of(x),
          .input = x.element(),
          .output = y.tensor.element(),
          .transposed_copy = static_cast<bool>(y.tensor.transposed),
          .plain_copy = static_cast<bool>(y.tensor.data)};
}

}  // namespace

void cast(const Context& context, const Tensor& x, const Destination& y,
          const Tensor& column_sums) {
  ops::Cast problem = cast_problem(x, y);
  problem.column_sums = column_sums && !needs_fixed_order(context);
  context.run(problem, with_output({{"x", x}, {"column_sums", column_sums}}, y));
  if (column_sums && !problem.column_sums) add_column_sums(context, x, column_sums);
}

Tensor dequantize(const Context& context, const QuantizedTensor& x) {
  Tensor y = context.empty(f32, {x.rows(), x.columns()});
  ops::Cast problem = cast_problem(x.data, into(y));
  problem.dequantize = is_fp8(x.element());
  context.run(problem, {{"x", x.data}, {"x_inverse_scale", x.inverse_scale}, {"y", y}});
  return y;
}

void transpose(const Context& context, const Tensor& x, const Tensor& y) {
  require_rows("the matrix to transpose", x, columns_of(y));
  context.run(ops::TransposeMatrix{row_bucket(x), columns_of(x), x.element()},
              {{"x", x}, {"y", y}});
}

void gelu(const Context& context, const Tensor& x, const Destination& y) {
  ops::Cast problem = cast_problem(x, y);
  problem.gelu = true;
  context.run(problem, with_output({{"x", x}}, y));
}

Tensor gelu_backward(const Context& context, const Tensor& d_y, const Tensor& x) {
  require_rows("GELU's gradient", d_y, x.extent(0));
  Tensor d_x = empty_like(context, x);
  context.run(ops::GeluBackward{{columns_of(x), x.element()}},
              {{"x", x}, {"d_y", d_y}, {"d_x", d_x}});
  return d_x;
}

void swiglu(const Context& context, const Tensor& x, const Destination& y) {
  ops::Cast problem = cast_problem(x, y);
  problem.columns /= 2;
  problem.swiglu = true;
  context.run(problem, with_output({{"x", x}}, y));
}

Tensor swiglu_backward(const Context& context, const Tensor& d_y, const Tensor& x) {
  require_rows("SwiGLU's gradient", d_y, x.extent(0));
  Tensor d_x = empty_like(context, x);
  context.run(ops::SwigluBackward{columns_of(d_y), x.element()},
              {{"x", x}, {"d_y", d_y}, {"d_x", d_x}});
  return d_x;
}

}  // namespace octile
