// Bare ops for octile.pytorch.load_function, so that a script can time them against PyTorch's in
// one process. Each takes its op's arguments.
#include <algorithm>

#include "octile/compiler/support/error.h"
#include "octile/ops/attention/attention.h"
#include "octile/ops/gemm/gemm.h"
#include "octile/runtime/tensor/context.h"

octile::ops::AttentionMask same_document();  // in examples/custom_mask.cpp

namespace octile::bench {
namespace {

using Arguments = std::vector<Named>;

const ir::TensorView* find_tensor(const Arguments& arguments, std::string_view name) {
  const auto found =
      std::ranges::find(arguments, name, [](const Named& named) { return named.argument.name; });
  return found == arguments.end() ? nullptr : &std::get<ir::TensorView>(found->argument.value);
}

const ir::TensorView& tensor(const Arguments& arguments, std::string_view name) {
  const ir::TensorView* found = find_tensor(arguments, name);
  if (found == nullptr) reject("the argument '{}' is missing", name);
  return *found;
}

int extent(const ir::TensorView& view, int axis) { return static_cast<int>(view.extents.at(axis)); }

ops::AttentionShape causal_shape(const Arguments& arguments) {
  const ir::TensorView& o = tensor(arguments, "o");
  const ir::TensorView* starts = find_tensor(arguments, "cu_seqlens_q");
  static const ops::AttentionMask kCustom = same_document();
  return {.batch = starts != nullptr ? extent(*starts, 0) - 1 : extent(o, 0),
          .heads = extent(o, 1),
          .length = extent(o, 2),
          .head_size = extent(o, 3),
          .element = o.element,
          .mask = find_tensor(arguments, "begins") != nullptr ? kCustom : ops::AttentionMask(),
          .packed = starts != nullptr};
}

}  // namespace

extern "C" {

void grouped_gemm(const Context& context, const Arguments& arguments) {
  const ir::TensorView& a = tensor(arguments, "a");
  const ir::TensorView& b = tensor(arguments, "b");
  context.run(ops::GemmProblem{.m = extent(a, 0),
                               .n = extent(b, 1),
                               .k = extent(b, 2),
                               .a = a.element,
                               .b = b.element,
                               .groups = extent(b, 0)},
              arguments);
}

void attention_forward(const Context& context, const Arguments& arguments) {
  ops::AttentionForward problem{causal_shape(arguments)};
  problem.fp8_operands = is_fp8(tensor(arguments, "q").element);
  context.run(problem, arguments);
}

void attention_backward(const Context& context, const Arguments& arguments) {
  context.run(ops::AttentionBackward{causal_shape(arguments)}, arguments);
}

}  // extern "C"
}  // namespace octile::bench
