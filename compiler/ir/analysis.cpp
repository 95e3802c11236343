#include "octile/compiler/ir/analysis.h"

#include <algorithm>
#include <utility>

#include "octile/compiler/ir/type_rules.h"
#include "octile/compiler/support/arithmetic.h"

namespace octile::ir {
namespace {

constexpr int kLargestMultiple = 1 << 12;

}  // namespace

std::optional<std::int64_t> fold(Function function, const std::vector<std::int64_t>& operands) {
  const std::int64_t a = operands.front();
  const std::int64_t b = operands.back();
  const auto wrapped = [](std::int64_t x) { return static_cast<std::uint64_t>(x); };
  switch (function) {
    case Function::cast: return a;
    case Function::add: return wrapped(a) + wrapped(b);
    case Function::sub: return wrapped(a) - wrapped(b);
    case Function::mul: return wrapped(a) * wrapped(b);
    case Function::div: return b > 0 ? std::optional(a / b) : std::nullopt;
    case Function::rem: return b > 0 ? std::optional(a % b) : std::nullopt;
    case Function::min: return std::min(a, b);
    case Function::max: return std::max(a, b);
    case Function::bit_and: return a & b;
    case Function::bit_or: return a | b;
    case Function::equal: return a == b;
    case Function::not_equal: return a != b;
    case Function::less: return a < b;
    case Function::less_equal: return a <= b;
    case Function::select: return a != 0 ? operands[1] : b;
    default: return std::nullopt;
  }
}

Facts::Facts(const Kernel& kernel) : facts_(kernel.values.size()) {
  walk(kernel.body, [&](const Operation& operation) { learn(kernel, operation); });
}

void Facts::learn(const Kernel& kernel, const Operation& operation) {
  if (const auto* loop = operation.as<For>()) {
    const int multiple = std::min(facts_[loop->begin].multiple, facts_[loop->step].multiple);
    facts_[loop->index] = {.definition = &operation, .multiple = multiple, .positional = true};
  }
  if (operation.result == kNone) return;

  const Type& type = kernel.values[operation.result];
  Fact& fact = facts_[operation.result];
  fact.definition = &operation;
  const bool keeps_positions = operation.as<Iota>() != nullptr ||
                               operation.as<Elementwise>() != nullptr ||
                               operation.as<Transpose>() != nullptr;
  fact.positional =
      type.shape.is_scalar() ||
      (keeps_positions &&
       std::ranges::all_of(operands_of(operation), [&](ValueId id) { return is_positional(id); }));
  if (is_float(type.element)) return;

  if (const auto* constant = operation.as<Constant>()) fact.constant = constant->integer;
  if (const auto* extent = operation.as<Extent>()) {
    const std::int64_t size = kernel.parameters[extent->tensor].extents[extent->axis];
    if (size != dynamic) fact.constant = size;
  }
  if (const auto* op = operation.as<Elementwise>()) {
    learn_integer(*op, fact);
    // Folding knows nothing of wrapping or of unsigned order.
    const bool is_exact = fact.constant && std::in_range<std::int32_t>(*fact.constant) &&
                          holds(type.element, *fact.constant);
    if (!is_exact) fact.constant.reset();
  }
  if (fact.constant) fact.multiple = power_of_two_factor(*fact.constant, kLargestMultiple);
}

void Facts::learn_integer(const Elementwise& op, Fact& fact) const {
  std::vector<std::int64_t> constants;
  for (const ValueId id : op.operands) {
    if (const auto known = constant(id)) constants.push_back(*known);
  }
  if (constants.size() == op.operands.size()) fact.constant = fold(op.function, constants);

  const Fact& a = facts_[op.operands[op.function == Function::select ? 1 : 0]];
  const Fact& b = facts_[op.operands.back()];
  switch (op.function) {
    case Function::mul: fact.multiple = std::min(a.multiple * b.multiple, kLargestMultiple); break;
    case Function::bit_and: fact.multiple = std::max(a.multiple, b.multiple); break;
    case Function::shift_left:
      fact.multiple = std::min(
          a.multiple << std::min<std::int64_t>(b.constant.value_or(0) & 31, 12), kLargestMultiple);
      break;
    case Function::neg:
    case Function::cast:
    case Function::add:
    case Function::sub:
    case Function::rem:
    case Function::min:
    case Function::max:
    case Function::select: fact.multiple = std::min(a.multiple, b.multiple); break;
    default: break;
  }
}

}  // namespace octile::ir
