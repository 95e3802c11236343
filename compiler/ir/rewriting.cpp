#include "octile/compiler/ir/rewriting.h"

#include <algorithm>
#include <ranges>

#include "octile/compiler/support/error.h"

namespace octile::ir {
namespace {

std::vector<Region*> changeable_regions_of(Operation& operation) {
  std::vector<Region*> regions;
  for (const Region* region : regions_of(operation)) regions.push_back(const_cast<Region*>(region));
  return regions;
}

// Backwards, so that a value's readers have gone before it is judged.
void sweep(Region& region, std::vector<int>& uses) {
  Region kept;
  for (Operation& operation : std::views::reverse(region)) {
    if (operation.result != kNone && uses[operation.result] == 0 && !operation.as<Atomic>()) {
      for (const ValueId id : operands_of(operation)) --uses[id];
      continue;
    }
    for (Region* inner : changeable_regions_of(operation)) sweep(*inner, uses);
    kept.push_back(std::move(operation));
  }
  std::ranges::reverse(kept);
  region = std::move(kept);
}

}  // namespace

std::vector<int> count_uses(const Kernel& kernel) {
  std::vector<int> uses(kernel.values.size());
  walk(kernel.body, [&](const Operation& operation) {
    for (const ValueId id : operands_of(operation)) ++uses[id];
  });
  for (const ValueId id : kernel.grid) {
    if (id != kNone) ++uses[id];
  }
  return uses;
}

void remove_dead_code(Kernel& kernel) {
  std::vector<int> uses = count_uses(kernel);
  sweep(kernel.body, uses);
}

void rebuild(Builder& k, const Region& region,
             const std::function<bool(const Operation&)>& replace) {
  for (const Operation& operation : region) {
    if (replace(operation)) continue;
    Operation copy = operation;
    const std::vector<const Region*> originals = regions_of(operation);
    for (std::size_t i = 0; i < originals.size(); ++i) {
      *changeable_regions_of(copy)[i] = k.capture([&] { rebuild(k, *originals[i], replace); });
    }
    k.append(std::move(copy));
  }
}

void Cloner::clone(Builder& k, const Operation& operation) {
  const auto rename = [&](ValueId& id) { id = (*this)[id]; };
  Instruction instruction = operation.instruction;
  std::visit(
      [&]<class Op>(Op& op) {
        if constexpr (requires { op.operands; }) std::ranges::for_each(op.operands, rename);
        if constexpr (requires { op.input; }) rename(op.input);
        if constexpr (requires { op.value; }) rename(op.value);
        if constexpr (std::same_as<Op, Gather>) rename(op.places);
        if constexpr (std::same_as<Op, Assert>) rename(op.condition);
        if constexpr (std::same_as<Op, Dot>) op = {(*this)[op.a], (*this)[op.b], op.is_fast};
        if constexpr (requires { op.access; }) {
          std::ranges::for_each(op.access.indices, rename);
          rename(op.access.mask);
        }
        if constexpr (requires { op.variable; }) {
          if (variables.contains(op.variable)) op.variable = variables.at(op.variable);
        }
      },
      instruction);
  std::vector<ValueId> renamed = operands_of(operation);
  std::ranges::for_each(renamed, rename);
  invariant(operands_of({instruction}) == renamed,
            "a clone has kept one of its original's operands");
  if (operation.result == kNone) return k.append(std::move(instruction), operation.where);
  const Type type = k.kernel().values[operation.result];
  values[operation.result] = k.append(std::move(instruction), type, operation.where).id();
}

ValueId Cloner::operator[](ValueId id) const {
  const auto own = values.find(id);
  return own == values.end() ? id : own->second;
}

}  // namespace octile::ir
