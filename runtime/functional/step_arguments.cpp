#include "octile/runtime/functional/step_arguments.h"

#include <algorithm>

#include "octile/compiler/support/error.h"
#include "octile/runtime/functional/blocks.h"

namespace octile {

using enum ops::SideOperand::Kind;

// Kernels mask what lies outside each tensor, so a wrong size would pass silently.
StepArguments::StepArguments(const EpilogueSteps& steps, std::int64_t rows, std::int64_t columns,
                             std::int64_t groups)
    : steps_(steps), parameters_(steps.list().parameters()), groups_(groups) {
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    const ops::StepParameter& p = parameters_[i];
    const Tensor* tensor = std::get_if<Tensor>(&steps.operands()[i]);
    if (p.kind() == scalar) {
      require(tensor == nullptr, "the epilogue's operand '{}' must be a number", p.name);
      continue;
    }
    const int rank = p.kind() == matrix ? 2 : 1;
    require(tensor != nullptr && tensor->rank() == rank, "the epilogue's operand '{}' must be a {}",
            p.name, rank == 2 ? "matrix" : "vector");
    const std::int64_t width = columns * p.parts;
    if (rank == 1) {
      std::int64_t size = width * std::max<std::int64_t>(groups, 1);
      if (p.kind() != per_column) size = p.kind() == per_row ? rows : steps.list().pairs().distance;
      require(tensor->size() == size, "the epilogue's operand '{}' has {} elements, but needs {}",
              p.name, tensor->size(), size);
      continue;
    }
    require(tensor->extent(0) == rows && tensor->extent(1) == width,
            "the epilogue's operand '{}' is {} by {}, but must be {} by {}", p.name,
            tensor->extent(0), tensor->extent(1), rows, width);
    if (p.operand->element) continue;
    if (!matrices_) matrices_ = tensor->element();
    require(tensor->element() == *matrices_,
            "the epilogue's operand '{}' holds {}, but the matrices before it hold {}", p.name,
            name_of(tensor->element()), name_of(*matrices_));
  }
}

std::vector<Named> StepArguments::after(std::initializer_list<Named> others) const {
  std::vector<Named> all;
  all.reserve(others.size() + parameters_.size());
  all.assign(others);
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    const ops::StepParameter& p = parameters_[i];
    const EpilogueSteps::Operand& operand = steps_.operands()[i];
    if (p.kind() == per_column && groups_ > 0) {
      all.emplace_back(p.name, unstack(std::get<Tensor>(operand), groups_));
    } else {
      std::visit([&](const auto& value) { all.emplace_back(p.name, value); }, operand);
    }
  }
  return all;
}

}  // namespace octile
