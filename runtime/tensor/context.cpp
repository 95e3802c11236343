#include "octile/runtime/tensor/context.h"

#include "octile/compiler/support/arithmetic.h"
#include "octile/runtime/device/routine.h"
#include "octile/runtime/tuning/tuner.h"

namespace octile {
namespace {

std::vector<ir::Argument> given(const std::vector<Named>& arguments, std::size_t spare = 0) {
  std::vector<ir::Argument> list;
  list.reserve(arguments.size() + spare);
  for (const Named& named : arguments) {
    const auto* tensor = std::get_if<ir::TensorView>(&named.argument.value);
    if (tensor == nullptr || tensor->rank != 0) list.push_back(named.argument);
  }
  return list;
}

// The last row is padded like the others.
std::size_t allocation_bytes(const ir::TensorView& view) {
  return round_up(span_bytes(view), std::size_t{16});
}

}  // namespace

Context::Context(Device& device, Stream& stream, Allocator& allocator)
    : device_(&device), stream_(&stream), allocator_(&allocator) {}

Tensor Context::empty(DType element, const std::vector<std::int64_t>& extents) const {
  ir::TensorView view = padded_layout(element, extents);
  std::shared_ptr<void> memory = allocator_->allocate(allocation_bytes(view));
  view.data = memory.get();
  return {view, std::move(memory)};
}

Tensor Context::zeros(DType element, const std::vector<std::int64_t>& extents) const {
  Tensor tensor = empty(element, extents);
  stream_->zero(tensor.data(), allocation_bytes(tensor.view()));
  return tensor;
}

void Context::run(const ops::Plan& plan, const std::vector<Named>& arguments) const {
  run(*std::make_shared<Routine>(*device_, plan), arguments);
}

void Context::run(const ir::Kernel& kernel, const std::vector<Named>& arguments) const {
  run(ops::Plan{.kernels = {kernel}}, arguments);
}

void Context::run(const Routine& routine, const std::vector<Named>& arguments) const {
  const std::vector<ops::Workspace>& wanted = routine.plan().workspaces;
  std::vector<ir::Argument> list = given(arguments, wanted.size());
  std::vector<Tensor> workspaces;
  for (const ops::Workspace& workspace : wanted) {
    workspaces.push_back(empty(workspace.element, workspace.extents(list)));
    list.push_back({workspace.name, workspaces.back().view()});
  }
  stream_->run(routine, list);
}

std::shared_ptr<const Routine> Context::choose(const std::string& key,
                                               const autotune::AnyProblem& problem,
                                               const std::vector<Named>& arguments) const {
  on_first_use(*device_, *stream_, autotune::Call(problem, given(arguments)));
  auto routine = choose_routine(*device_, problem);
  device_->keep_routine(key, routine);
  return routine;
}

}  // namespace octile
