#include "octile/compiler/ir/launch.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "octile/compiler/ir/analysis.h"
#include "octile/compiler/ir/verifier.h"
#include "octile/compiler/support/error.h"

namespace octile::ir {
namespace {

constexpr std::array<std::int64_t, 3> kLargestGrid = {std::numeric_limits<int>::max(), 65535,
                                                      65535};

// Copies the operations that lead to `id` into `arithmetic`, and returns its position there.
ValueId extract(const Kernel& kernel, const Facts& facts, ValueId id, Region& arithmetic) {
  Operation operation = facts.definition(id);
  auto* elementwise = std::get_if<Elementwise>(&operation.instruction);
  const bool is_known_at_launch =
      elementwise != nullptr
          ? fold(elementwise->function, {1, 1, 1}).has_value()
          : operation.as<Constant>() || operation.as<Extent>() || operation.as<ScalarArgument>();
  const DType element = kernel.values[id].element;
  if (!is_known_at_launch || is_float(element) || is_narrow(element)) {
    reject_at(kernel, operation.where,
              "the grid depends on this value, which a launch cannot compute; use integer "
              "arithmetic on constants, extents and scalar parameters");
  }
  for (const Operation& earlier : arithmetic) {
    if (earlier.result == id) return static_cast<ValueId>(&earlier - arithmetic.data());
  }
  if (elementwise != nullptr) {
    for (ValueId& operand : elementwise->operands) {
      operand = extract(kernel, facts, operand, arithmetic);
    }
  }
  arithmetic.push_back(std::move(operation));
  return static_cast<ValueId>(arithmetic.size()) - 1;
}

void check_tensor(const std::string& kernel, const Parameter& parameter, const TensorView& tensor) {
  const std::string& name = parameter.name;
  require(tensor.element == parameter.element, "{}: '{}' must hold {}, but holds {}", kernel, name,
          name_of(parameter.element), name_of(tensor.element));
  require(tensor.rank == parameter.rank(), "{}: '{}' must have {} axes, but has {}", kernel, name,
          parameter.rank(), tensor.rank);
  auto address_bits = reinterpret_cast<std::uintptr_t>(tensor.data);
  for (int axis = 0; axis < tensor.rank; ++axis) {
    const std::int64_t extent = tensor.extents[axis];
    require(parameter.extents[axis] < 0 || parameter.extents[axis] == extent,
            "{}: axis {} of '{}' must have {} elements, but has {}", kernel, axis, name,
            parameter.extents[axis], extent);
    require(extent >= 0 && (parameter.is_pointer() || std::in_range<std::int32_t>(extent)),
            "{}: axis {} of '{}' has {} elements; an axis holds fewer than 2^31", kernel, axis,
            name, extent);
    if (extent <= 1) continue;
    if (axis + 1 < tensor.rank) {
      address_bits |= tensor.strides[axis] * size_of(tensor.element);
    } else {
      require(tensor.strides[axis] == 1, "{}: the last axis of '{}' must be contiguous", kernel,
              name);
    }
  }
  require(address_bits % parameter.alignment == 0,
          "{}: the address and strides of '{}' must be multiples of {} bytes", kernel, name,
          parameter.alignment);
}

ArgumentValue checked(const std::string& kernel, const Parameter& parameter,
                      const ArgumentValue& value) {
  const auto* tensor = std::get_if<TensorView>(&value);
  require((tensor != nullptr) == parameter.is_tensor(), "{}: '{}' must be a {}", kernel,
          parameter.name, parameter.is_tensor() ? "tensor" : "number");
  if (tensor != nullptr) {
    check_tensor(kernel, parameter, *tensor);
    return value;
  }
  const auto* integer = std::get_if<std::int64_t>(&value);
  if (parameter.element == f32) return integer != nullptr ? static_cast<float>(*integer) : value;
  require(integer != nullptr, "{}: '{}' must be an integer", kernel, parameter.name);
  if (parameter.element == boolean) return std::int64_t{*integer != 0};
  require(parameter.element == i64 ||
              (parameter.element == i32 ? std::in_range<std::int32_t>(*integer)
                                        : std::in_range<std::uint32_t>(*integer)),
          "{}: '{}' is {}, which is no {}", kernel, parameter.name, *integer,
          name_of(parameter.element));
  return value;
}

bool is_given(const Argument& argument) {
  const auto* tensor = std::get_if<TensorView>(&argument.value);
  return tensor == nullptr || tensor->rank != 0;
}

}  // namespace

Signature::Signature(const Kernel& kernel)
    : name_(kernel.name), parameters_(kernel.parameters), cluster_(kernel.cluster) {
  const Facts facts(kernel);
  for (int axis = 0; axis < 3; ++axis) {
    const ValueId id = kernel.grid[axis];
    grid_[axis] = id == kNone ? kNone : extract(kernel, facts, id, arithmetic_);
  }
}

Launch Signature::bind(std::span<const Argument> arguments) const {
  Launch launch;
  launch.arguments.reserve(parameters_.size());
  for (const Parameter& parameter : parameters_) {
    const auto found = std::ranges::find_if(arguments, [&](const Argument& argument) {
      return argument.name == parameter.name && is_given(argument);
    });
    require(found != arguments.end(), "{}: the argument '{}' is missing", name_, parameter.name);
    launch.arguments.push_back(checked(name_, parameter, found->value));
  }

  std::vector<std::int64_t> results;
  std::vector<std::int64_t> operands;
  results.reserve(arithmetic_.size());
  operands.reserve(3);
  for (const Operation& operation : arithmetic_) {
    if (const auto* constant = operation.as<Constant>()) {
      results.push_back(constant->integer);
    } else if (const auto* extent = operation.as<Extent>()) {
      const auto& tensor = std::get<TensorView>(launch.arguments[extent->tensor]);
      results.push_back(tensor.extents[extent->axis]);
    } else if (const auto* scalar = operation.as<ScalarArgument>()) {
      results.push_back(std::get<std::int64_t>(launch.arguments[scalar->parameter]));
    } else {
      const auto& op = std::get<Elementwise>(operation.instruction);
      operands.clear();
      for (const ValueId id : op.operands) operands.push_back(results[id]);
      const std::optional<std::int64_t> result = fold(op.function, operands);
      require(result.has_value(), "{}: the grid divides by {}", name_, operands.back());
      results.push_back(*result);
    }
  }

  for (int axis = 0; axis < 3; ++axis) {
    const std::int64_t count = grid_[axis] == kNone ? 1 : results[grid_[axis]];
    require(count >= 0 && count <= kLargestGrid[axis],
            "{}: grid axis {} has {} programs; the limit is {}", name_, axis, count,
            kLargestGrid[axis]);
    launch.grid[axis] = static_cast<int>(count);
  }
  require(launch.grid[0] % cluster_ == 0, "{}: {} programs make no whole clusters of {}", name_,
          launch.grid[0], cluster_);
  return launch;
}

}  // namespace octile::ir
