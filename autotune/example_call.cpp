#include "octile/autotune/example_call.h"

#include <algorithm>

#include "octile/autotune/registry.h"
#include "octile/compiler/support/error.h"
#include "octile/ops/tensor_layout.h"

namespace octile::autotune {
namespace {

ir::ArgumentValue example_of(const ir::Parameter& parameter, const ops::TensorSizes& sizes) {
  constexpr float kEpsilon = 1e-5F;
  if (!parameter.is_tensor()) {
    return parameter.element == f32 ? ir::ArgumentValue(kEpsilon) : std::int64_t{0};
  }
  ops::Extents extents = sizes(parameter);
  extents.resize(parameter.rank(), 1);
  for (int axis = 0; axis < parameter.rank(); ++axis) {
    if (parameter.extents[axis] != ir::dynamic) extents[axis] = parameter.extents[axis];
  }
  return padded_layout(parameter.element, extents);
}

ops::ExampleData example_data(const Call& call, std::string_view name) {
  const auto tensor = [&](std::string_view wanted) -> auto& { return tensor_of(call, wanted); };
  return example_hooks(call.problem.op()).data(call.problem, name, tensor);
}

}  // namespace

// An op's arguments are the same on every target, so the CPU's kernels tell what they are.
Call call_with(const AnyProblem& problem, const ops::TensorSizes& sizes) {
  const ops::Plan plan = problem.list_candidates(Target::cpu()).front().build();
  Call call(problem);
  for (const ir::Kernel& kernel : plan.kernels) {
    for (const ir::Parameter& parameter : kernel.parameters) {
      if (std::ranges::count(plan.workspaces, parameter.name, &ops::Workspace::name) == 0 &&
          std::ranges::count(call.arguments, parameter.name, &Call::Argument::name) == 0) {
        call.arguments.push_back({parameter.name, example_of(parameter, sizes)});
      }
    }
  }
  return call;
}

Call example_call(const AnyProblem& problem) { return example_hooks(problem.op()).call(problem); }

const ir::TensorView& tensor_of(const Call& call, std::string_view name) {
  const auto found = std::ranges::find(call.arguments, name, &Call::Argument::name);
  const auto* view =
      found == call.arguments.end() ? nullptr : get_if<ir::TensorView>(&found->value);
  if (view == nullptr) reject("{} lacks the tensor '{}'", call.problem.name(), name);
  return *view;
}

bool is_typically_positive(const Call& call, std::string_view name) {
  return tensor_of(call, name).element == f32 || example_data(call, name).is_positive;
}

std::vector<std::int32_t> typical_integers(const Call& call, std::string_view name) {
  const DType element = tensor_of(call, name).element;
  if (element != i32 && element != u16) return {};
  return example_data(call, name).integers;
}

}  // namespace octile::autotune
