#include "octile/runtime/functional/blocks.h"

#include "octile/compiler/support/arithmetic.h"
#include "octile/ops/block_cast.h"
#include "octile/ops/gemm/gemm.h"
#include "octile/ops/groups.h"
#include "octile/runtime/functional/operands.h"
#include "octile/runtime/functional/reductions.h"

namespace octile {

Tensor unstack(const Tensor& stacked, std::int64_t groups) {
  if (!stacked) return {};
  const std::int64_t rows = stacked.extent(0) / groups;
  if (stacked.rank() == 1) return stacked.strided({groups, rows}, {rows, 1});
  const std::int64_t pitch = stacked.stride(0);
  return stacked.strided({groups, rows, stacked.extent(1)}, {rows * pitch, pitch, 1});
}

Tensor unstack_transposed(const Tensor& transposed, std::int64_t groups) {
  if (groups == 1 || !transposed) return unstack(transposed, 1);
  const std::int64_t rows = transposed.extent(1) / groups;
  return transposed.strided({groups, transposed.extent(0), rows}, {rows, transposed.stride(0), 1});
}

void allocate_block_scales(const Context& context, QuantizedTensor& x, std::int64_t groups) {
  const auto scales_for = [&](std::int64_t outer, std::int64_t inner) {
    const std::int64_t blocks = ceil_div(inner, ops::kScaleBlock);
    return x.granularity == Granularity::squares
               ? context.empty(f32, {groups, ceil_div(outer, ops::kScaleBlock), blocks})
               : context.empty(f32, {blocks, outer});
  };
  const std::int64_t rows = x.rows() / groups;
  if (x.data) x.inverse_scale = scales_for(rows, x.columns());
  if (x.transposed) x.transposed_inverse_scale = scales_for(x.columns(), rows);
}

void block_cast(const Context& context, const Tensor& x, const Destination& y, bool power_of_two,
                const Tensor& column_sums) {
  const QuantizedTensor& to = y.tensor;
  const auto stacked = [](const Tensor& scales) {
    return scales.rank() == 3 ? scales : unstack(scales, 1);
  };
  const Tensor scales = stacked(to.inverse_scale),
               transposed_scales = stacked(to.transposed_inverse_scale);
  const std::int64_t groups = (scales ? scales : transposed_scales).extent(0);
  const ops::BlockCast problem{.columns = static_cast<int>(x.extent(1)),
                               .input = x.element(),
                               .output = to.element(),
                               .square = to.granularity == Granularity::squares,
                               .power_of_two = power_of_two,
                               .plain_copy = static_cast<bool>(to.data),
                               .transposed_copy = static_cast<bool>(to.transposed),
                               .column_sums = column_sums && !needs_fixed_order(context)};
  context.run(problem, {{"x", unstack(x, groups)},
                        {"y", unstack(to.data, groups)},
                        {"y_inverse_scale", scales},
                        {"y_transposed", unstack_transposed(to.transposed, groups)},
                        {"y_transposed_inverse_scale", transposed_scales},
                        {"y_non_finite", y.cast.non_finite},
                        {"column_sums", column_sums}});
  if (column_sums && !problem.column_sums) add_column_sums(context, x, column_sums);
}

void extend_last_group(const Context& context, const Tensor& group_ends, std::int64_t rows) {
  context.run(ops::ExtendLastGroup{}, {{"group_ends", group_ends}, {"rows", rows}});
}

void add_group_sums(const Context& context, const Tensor& x, const Tensor& group_ends,
                    const Tensor& column_sums) {
  context.run(ops::GroupSums{static_cast<int>(x.extent(1)), x.element()},
              {{"x", x},
               {"group_ends", group_ends},
               {"column_sums", unstack(column_sums, group_ends.size())}});
}

}  // namespace octile
