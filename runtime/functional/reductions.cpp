#include "octile/runtime/functional/reductions.h"

#include <algorithm>

#include "octile/ops/column_sums.h"
#include "octile/ops/gradient_norm.h"
#include "octile/ops/scales.h"
#include "octile/runtime/functional/operands.h"

namespace octile {

void add_column_sums(const Context& context, const Tensor& x, const Tensor& column_sums) {
  context.run(
      ops::ColumnSums{row_bucket(x), columns_of(x), x.element(), needs_fixed_order(context)},
      {{"x", x}, {"column_sums", column_sums}});
}

CurrentScale current_scale(const Context& context, const Tensor& x, DType format) {
  CurrentScale result{context.empty(f32, {1}), context.empty(f32, {1})};
  context.run(ops::Amax{x.element(), format},
              {{"x", x}, {"amax", result.amax}, {"scale", result.scale}});
  return result;
}

Tensor partial_sums_of_squares(const Context& context,
                               const std::vector<QuantizedTensor>& matrices) {
  using ops::SumOfSquares;
  std::vector<std::pair<SumOfSquares, std::vector<Named>>> launches;
  for (const QuantizedTensor& matrix : matrices) {
    auto open = std::ranges::find_if(launches, [&](const auto& launch) {
      return launch.first.element == matrix.element() &&
             launch.first.matrices < SumOfSquares::kInputs.size();
    });
    if (open == launches.end()) open = launches.insert(open, {{0, matrix.element()}, {}});
    auto& [problem, arguments] = *open;
    arguments.emplace_back(SumOfSquares::kInputs[problem.matrices], matrix.data);
    arguments.emplace_back(SumOfSquares::kInverseScales[problem.matrices], matrix.inverse_scale);
    ++problem.matrices;
  }

  const int programs = context.target().is_cpu() ? 8 : context.target().multiprocessors * 4;
  Tensor partials = context.empty(f32, {std::ssize(launches), programs});
  std::int64_t row = 0;
  for (auto& [problem, arguments] : launches) {
    arguments.emplace_back("partials", partials[row++]);
    context.run(problem, arguments);
  }
  return partials;
}

}  // namespace octile
