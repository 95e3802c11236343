#include "octile/runtime/nn/grouped_linear.h"

#include "octile/ops/gemm/gemm.h"
#include "octile/runtime/functional/blocks.h"

namespace octile {

GroupedLinear::GroupedLinear(const Scope& scope, int groups, int inputs, int outputs,
                             const LinearOptions& options)
    : linear_(scope, groups, inputs, outputs, options) {}

Forward<GroupedLinear::Saved> GroupedLinear::forward(const Context& context, Mode mode,
                                                     const Tensor& x, const Tensor& sizes) const {
  const Permutation padding =
      sort_chunks(context, x.extent(0), sizes, {},
                  {.alignment = ops::kGroupAlignment, .check = !context.stream().is_capturing()});
  extend_last_group(context, padding.group_ends, padding.size());
  auto [y, saved] =
      linear_.on_groups(padding.group_ends).forward(context, mode, permute(context, padding, x));
  if (saved.pending) saved.input.data = x;
  return {unpermute(context, padding, y), {padding, saved}};
}

Tensor GroupedLinear::backward(const Context& context, Saved saved, const Tensor& d_y) const {
  const Permutation& padding = saved.padding;
  Tensor& input = saved.linear.input.data;
  if (saved.linear.pending) input = permute(context, padding, input);
  const Tensor d_x = linear_.on_groups(padding.group_ends)
                         .backward(context, take(saved.linear), permute(context, padding, d_y));
  return unpermute(context, padding, d_x);
}

}  // namespace octile
