// Single ops. Python allocates their results, and names each argument as the op does.
#include <algorithm>
#include <bit>

#include "octile/ops/attention/attention.h"
#include "octile/ops/dropout.h"
#include "octile/ops/scales.h"
#include "octile/runtime/functional/operands.h"
#include "python/native/arguments.h"

namespace octile::python {
namespace {

ops::AttentionShape attention_shape(const Arguments& arguments) {
  const Tensor& q = arguments.tensor("q");
  const std::int64_t packed = arguments.integer("sequences");  // 0 for any other layout
  return {.batch = static_cast<int>(std::bit_ceil<std::uint64_t>(std::max(q.extent(0), packed))),
          .heads = static_cast<int>(q.extent(1)),
          .length = ops::token_bucket(q.extent(2)),
          .head_size = static_cast<int>(q.extent(3)),
          .group = static_cast<int>(q.extent(1) / arguments.tensor("k").extent(1)),
          .causal = arguments.flag("causal"),
          .element = q.element(),
          .scale = arguments.real("softmax_scale"),
          .dropout = static_cast<bool>(arguments.tensor("dropout_seed")),
          .window = static_cast<int>(arguments.integer("window")),
          .window_ahead = static_cast<int>(arguments.integer("window_ahead")),
          .bottom_right = arguments.flag("bottom_right"),
          .spans = arguments.flag("spans"),
          .packed = packed != 0};
}

void run_attention(const Context& context, const Arguments& arguments, Reply& /*reply*/) {
  context.run(ops::AttentionForward{attention_shape(arguments)}, arguments.named());
}

void run_attention_backward(const Context& context, const Arguments& arguments, Reply& /*reply*/) {
  context.run(ops::AttentionBackward{attention_shape(arguments), needs_fixed_order(context)},
              arguments.named());
}

void run_dropout(const Context& context, const Arguments& arguments, Reply& /*reply*/) {
  const Tensor& x = arguments.tensor("x");
  context.run(ops::Dropout{static_cast<int>(x.extent(1)), x.element(),
                           static_cast<bool>(arguments.tensor("residual"))},
              arguments.named());
}

void run_scale_update(const Context& context, const Arguments& arguments, Reply& /*reply*/) {
  context.run(ops::ScaleUpdate{arguments.flag("most_recent")}, arguments.named());
}

// A function of the user's, whose address has a name that no kernel's parameter can have.
void run_foreign(const Context& context, const Arguments& arguments, Reply& /*reply*/) {
  using Foreign = void (*)(const Context&, const std::vector<Named>&);
  std::bit_cast<Foreign>(arguments.integers("&function").front())(context, arguments.named());
}

}  // namespace

Functions op_functions() {
  return {{"attention", run_attention},
          {"attention_backward", run_attention_backward},
          {"dropout", run_dropout},
          {"scale_update", run_scale_update},
          {"foreign", run_foreign}};
}

}  // namespace octile::python
