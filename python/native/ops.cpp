// Single ops. Python allocates their results, and names each argument as the op does.
#include <algorithm>
#include <bit>

#include "octile/ops/attention/attention.h"
#include "octile/ops/dropout.h"
#include "octile/ops/scales.h"
#include "octile/runtime/functional/matmul.h"
#include "octile/runtime/functional/operands.h"
#include "python/native/element_functions.h"

namespace octile::python {
namespace {

template <class Function>
Function function_or_none(const Arguments& arguments, std::string_view name) {
  const auto* function = held<Function>(arguments, name);
  return function != nullptr ? *function : Function();
}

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
          .mask = function_or_none<ops::AttentionMask>(arguments, "mask"),
          .score = function_or_none<ops::ScoreFunction>(arguments, "score"),
          .spans = arguments.flag("spans"),
          .packed = packed != 0,
          .block_lists = arguments.flag("mask")};
}

void run_block_lists(const Context& context, const Arguments& arguments, Reply& /*reply*/) {
  context.run(ops::AttentionBlockLists{{.causal = false,
                                        .mask = *held<ops::AttentionMask>(arguments, "mask")}},
              arguments.named());
}

void run_attention(const Context& context, const Arguments& arguments, Reply& /*reply*/) {
  context.run(ops::AttentionForward{attention_shape(arguments)}, arguments.named());
}

void run_attention_backward(const Context& context, const Arguments& arguments, Reply& /*reply*/) {
  context.run(ops::AttentionBackward{attention_shape(arguments), needs_fixed_order(context)},
              arguments.named());
}

// FP8 matrices have the scale `one`, and nothing reads what a cast to FP8 records.
void run_linear_with_step(const Context& context, const Arguments& arguments, Reply& /*reply*/) {
  const ops::Step& step = *held<ops::Step>(arguments, "step");
  std::vector<EpilogueSteps::Operand> operands;
  for (const ops::SideOperand& input : step.declaration().inputs) {
    if (input.kind == ops::SideOperand::Kind::scalar) {
      operands.emplace_back(arguments.real(input.name));
    } else {
      operands.emplace_back(arguments.tensor(input.name));
    }
  }
  const Tensor& one = arguments.tensor("one");
  const auto unscaled = [&](std::string_view name) {
    const Tensor& data = arguments.tensor(name);
    return QuantizedTensor{.data = data, .inverse_scale = is_fp8(data.element()) ? one : Tensor()};
  };
  Destination y = into(arguments.tensor("y"));
  if (is_fp8(y.tensor.element())) {
    y.tensor.inverse_scale = context.empty(f32, {1});
    y.cast = {one, context.empty(f32, {1}), context.empty(i32, {1})};
  }
  linear_forward(context, unscaled("x"), unscaled("weight"),
                 EpilogueSteps(step, std::move(operands)), y);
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
          {"attention_block_lists", run_block_lists},
          {"linear_with_step", run_linear_with_step},
          {"dropout", run_dropout},
          {"scale_update", run_scale_update},
          {"foreign", run_foreign}};
}

}  // namespace octile::python
