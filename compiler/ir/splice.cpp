#include "octile/compiler/ir/splice.h"

#include <algorithm>
#include <map>
#include <utility>

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/ir/verifier.h"
#include "octile/compiler/support/error.h"

namespace octile::ir {
namespace {

bool is_on_one_element(const Kernel& kernel, const Operation& operation) {
  if (operation.result != kNone && !kernel.values[operation.result].shape.is_scalar()) return false;
  if (const auto* load = operation.as<Load>()) {
    return load->access.mask == kNone && !load->access.in_bounds;
  }
  return operation.as<Constant>() || operation.as<ScalarArgument>() || operation.as<Extent>() ||
         operation.as<Elementwise>() || operation.as<Store>();
}

Shape common_shape(const std::vector<ValueId>& ids, const std::vector<Value>& values) {
  Shape shape;
  for (const ValueId id : ids) {
    for (const int axis : {0, 1}) shape[axis] = std::max(shape[axis], values[id].shape()[axis]);
  }
  return shape;
}

}  // namespace

ElementFunction::ElementFunction(Kernel kernel) : kernel_(std::move(kernel)) {
  std::map<Parameter::Kind, int> counts;
  for (const Parameter& parameter : kernel_.parameters) {
    if (parameter.kind == Parameter::Kind::inout) {
      reject_at(kernel_, parameter.where, "a function of single elements changes no tensor");
    }
    places_.push_back(counts[parameter.kind]++);
  }
  for (const Operation& operation : kernel_.body) {
    if (is_on_one_element(kernel_, operation)) continue;
    reject_at(kernel_, operation.where,
              "a function of single elements may only compute elementwise, and load with no mask");
  }
}

std::vector<Parameter> ElementFunction::arguments() const {
  std::vector<Parameter> scalars = kernel_.parameters;
  std::erase_if(scalars, [](const Parameter& parameter) { return parameter.is_tensor(); });
  return scalars;
}

std::vector<Global> ElementFunction::declare_inputs(Builder& k) const {
  std::vector<Global> inputs;
  for (const Parameter& p : kernel_.parameters) {
    if (p.kind != Parameter::Kind::input) continue;
    inputs.push_back(k.input(p.name, p.element, p.extents, p.alignment, p.where));
  }
  return inputs;
}

std::vector<Value> ElementFunction::splice(Builder& k, const std::vector<Value>& arguments,
                                           const std::vector<Global>& inputs) const {
  const auto given = [&](const auto& all, ParameterId id) {
    require(places_[id] < std::ssize(all), "the function '{}' is not given '{}'", kernel_.name,
            kernel_.parameters[id].name);
    return all[places_[id]];
  };
  std::vector<Value> values(kernel_.values.size()), results;

  const auto copy = [&](const Operation& operation) {
    const Location where = operation.where;
    const Type type{kernel_.values[operation.result].element,
                    common_shape(operands_of(operation), values)};
    if (const auto* op = operation.as<ScalarArgument>()) return given(arguments, op->parameter);
    if (const auto* op = operation.as<Extent>()) {
      return given(inputs, op->tensor).extent(op->axis, where);
    }
    if (const auto* op = operation.as<Load>()) {
      Index at;
      for (const ValueId id : op->access.indices) {
        // In the access of a tile, a scalar would be an origin.
        const Operand index(values[id], where);
        at.push_back(values[id].shape().is_scalar() ? broadcast(index, type.shape) : values[id]);
      }
      return given(inputs, op->access.tensor).load(at, type.shape, where);
    }
    Instruction instruction = operation.instruction;
    if (auto* op = std::get_if<Elementwise>(&instruction)) {
      for (ValueId& id : op->operands) id = k.own(values[id], where);
    }
    return k.append(std::move(instruction), type, where);
  };

  for (const Operation& operation : kernel_.body) {
    if (const auto* store = operation.as<Store>()) {
      results.push_back(values[store->value]);
    } else {
      values[operation.result] = copy(operation);
    }
  }
  return results;
}

}  // namespace octile::ir
