#include "octile/runtime/functional/elementwise.h"

#include "octile/compiler/support/error.h"
#include "octile/ops/cast.h"
#include "octile/runtime/functional/blocks.h"
#include "octile/runtime/functional/operands.h"
#include "octile/runtime/functional/reductions.h"
#include "octile/runtime/functional/step_arguments.h"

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

// Measured on an H100: steps that widen a row gain, as they spare the most traffic. An activation
// runs so much slower on a block's large tile that a second pass is faster.
bool gains_by_writing_blocks(const ops::Cast& problem, const Destination& y) {
  return problem.epilogue.gives() > 1 && parts_hold_whole_blocks(problem) &&
         blocks_tile_the_stack(y.tensor);
}

}  // namespace

void cast(const Context& context, const Tensor& x, const Destination& y,
          const Tensor& column_sums) {
  if (y.has_blocks()) return block_cast(context, x, y, column_sums);
  const bool sums_apart = column_sums && needs_fixed_order(context);
  cast(context, x, steps::column_sums(sums_apart ? Tensor() : column_sums), y);
  if (sums_apart) add_column_sums(context, x, column_sums);
}

void cast(const Context& context, const Tensor& x, const EpilogueSteps& steps, const Destination& y,
          const Tensor& group_ends) {
  ops::Cast problem = cast_problem(x, y);
  if (y.has_blocks() && steps.list().steps().empty()) return block_cast(context, x, y);
  problem.epilogue = steps.list();
  problem.blocks = block_scaling(y);
  const int takes = problem.epilogue.takes();
  require(problem.columns % takes == 0,
          "the epilogue takes rows of {} equal parts, but gets {} columns", takes, problem.columns);
  problem.columns /= takes;
  problem.groups = group_ends ? static_cast<int>(group_ends.size()) : 0;
  if (y.has_blocks() && !gains_by_writing_blocks(problem, y)) {
    return write_then_block_cast(
        context, y, [&](const Destination& wide) { cast(context, x, steps, wide, group_ends); });
  }
  const StepArguments sides(steps, x.extent(0), problem.columns, problem.groups);
  problem.activation = sides.matrices();
  context.run(problem, with_output(sides.after({{"x", x}, {"group_ends", group_ends}}), y));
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

void activate(const Context& context, const ops::Activation& activation, const Tensor& x,
              const Destination& y) {
  cast(context, x, steps::activation(activation), y);
}

Tensor activation_backward(const Context& context, const ops::Activation& activation,
                           const Tensor& d_y, const Tensor& x) {
  Tensor d_x = empty_like(context, x);
  cast(context, d_y, steps::activation_gradient(activation, x), into(d_x));
  return d_x;
}

}  // namespace octile
