#include "octile/runtime/functional/operands.h"

#include "octile/compiler/support/arithmetic.h"
#include "octile/compiler/support/error.h"
#include "octile/runtime/functional/blocks.h"

namespace octile {

bool needs_fixed_order(const Context& context) {
  return context.device().settings().deterministic && !context.target().is_cpu();
}

ops::BlockScaling block_scaling(const Destination& y) {
  if (!y.has_blocks()) return {};
  return {y.tensor.granularity, y.tensor.scale_type, y.block_source};
}

Tensor stacked_scales(const Tensor& inverse_scale) {
  return inverse_scale.rank() == 2 ? unstack(inverse_scale, 1) : inverse_scale;
}

std::vector<Named> with_output(std::vector<Named> arguments, const Destination& y) {
  arguments.insert(arguments.end(), {{"y", y.tensor.data},
                                     {"y_transposed", y.tensor.transposed},
                                     {"y_inverse_scale", stacked_scales(y.tensor.inverse_scale)},
                                     {"y_transposed_inverse_scale",
                                      stacked_scales(y.tensor.transposed_inverse_scale)},
                                     {"y_scale", y.cast.scale},
                                     {"y_amax", y.cast.amax},
                                     {"y_non_finite", y.cast.non_finite}});
  return arguments;
}

int columns_of(const Tensor& matrix, std::string_view name) {
  require(matrix.rank() == 2, "{} must be a matrix, but has {} axes", name, matrix.rank());
  return static_cast<int>(matrix.extent(1));
}

int row_bucket(const Tensor& matrix) { return ops::token_bucket(matrix.extent(0)); }

void require_rows(std::string_view name, const Tensor& tensor, std::int64_t rows) {
  require(tensor.extent(0) == rows, "{} has {} rows where {} are needed", name, tensor.extent(0),
          rows);
}

Tensor empty_like(const Context& context, const Tensor& matrix) {
  return context.empty(matrix.element(), {matrix.extent(0), matrix.extent(1)});
}

Tensor as_matrix(const Tensor& x) {
  constexpr int kAlignedPitch = 16;
  return x.rank() == 1 ? x.strided({1, x.size()}, {round_up(x.size(), kAlignedPitch), 1}) : x;
}

}  // namespace octile
