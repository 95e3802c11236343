#include "octile/runtime/functional/blocks.h"

#include "octile/compiler/support/error.h"
#include "octile/ops/block_cast.h"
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
  const QuantFormat format = x.format();
  const auto scales_for = [&](std::int64_t outer, std::int64_t inner) {
    std::vector<std::int64_t> extents = format.scale_extents(outer, inner);
    if (format.block.is_2d()) extents.insert(extents.begin(), groups);
    return context.empty(f32, extents);
  };
  const std::int64_t rows = format.block.is_2d() ? x.rows() / groups : x.rows();
  if (x.data) x.inverse_scale = scales_for(rows, x.columns());
  if (x.transposed) x.transposed_inverse_scale = scales_for(x.columns(), rows);
}

void block_cast(const Context& context, const Tensor& x, const Destination& y,
                const Tensor& column_sums) {
  const QuantizedTensor& to = y.tensor;
  const QuantFormat format = to.format();
  format.validate();
  require(to.rows() == x.extent(0), "cannot cast {} rows into {}", x.extent(0), to.rows());
  const Tensor scales = stacked_scales(to.inverse_scale),
               transposed_scales = stacked_scales(to.transposed_inverse_scale);
  const std::int64_t groups = (scales ? scales : transposed_scales).extent(0);
  const ops::BlockCast problem{.columns = static_cast<int>(x.extent(1)),
                               .input = x.element(),
                               .output = format.element,
                               .square = format.block.is_2d(),
                               .power_of_two = format.scale == ScaleType::power_of_two,
                               .plain_copy = static_cast<bool>(to.data),
                               .transposed_copy = static_cast<bool>(to.transposed),
                               .column_sums = column_sums && !needs_fixed_order(context),
                               .block_size = format.block.columns,
                               .source = x.element() == y.block_source ? f32 : y.block_source};
  context.run(problem, {{"x", unstack(x, groups)},
                        {"y", unstack(to.data, groups)},
                        {"y_inverse_scale", scales},
                        {"y_transposed", unstack_transposed(to.transposed, groups)},
                        {"y_transposed_inverse_scale", transposed_scales},
                        {"y_non_finite", y.cast.non_finite},
                        {"column_sums", column_sums}});
  if (column_sums && !problem.column_sums) add_column_sums(context, x, column_sums);
}

bool blocks_tile_the_stack(const QuantizedTensor& x) {
  const Tensor& scales = x.data ? x.inverse_scale : x.transposed_inverse_scale;
  const std::int64_t groups = stacked_scales(scales).extent(0);
  return groups == 1 || x.rows() / groups % x.granularity.rows == 0;
}

void write_then_block_cast(const Context& context, const Destination& y,
                           const std::function<void(const Destination&)>& write) {
  const Tensor wide = context.empty(y.block_source, {y.tensor.rows(), y.tensor.columns()});
  write(into(wide));
  block_cast(context, wide, y);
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
