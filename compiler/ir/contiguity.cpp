#include "octile/compiler/ir/contiguity.h"

#include <limits>

#include "octile/compiler/ir/type_rules.h"
#include "octile/compiler/support/arithmetic.h"

namespace octile::ir {
namespace {

constexpr int kEndless = AxisInfo::kEndless;
constexpr std::int64_t kLargestWord = std::numeric_limits<std::int32_t>::max();

int factor_of(std::int64_t number) { return power_of_two_factor(number, kEndless); }

int product(std::int64_t a, std::int64_t b) {
  return static_cast<int>(std::min<std::int64_t>(a * b, kEndless));
}

AxisInfo cut(const AxisInfo& runs, int length) {
  const int contiguous = std::min(runs.contiguous, length);
  return {contiguous, std::min(runs.constant, length), runs.divisor_at(contiguous)};
}

// What holds for both, and so for any choice between them that changes only between runs.
AxisInfo common(const AxisInfo& a, const AxisInfo& b) {
  const int contiguous = std::min(a.contiguous, b.contiguous);
  return {contiguous, std::min(a.constant, b.constant),
          std::min(a.divisor_at(contiguous), b.divisor_at(contiguous))};
}

// The length of the runs in which `rising` passes no multiple of that length, and `level` stays at
// one. There a comparison or a quotient does not change.
int between_multiples(const AxisInfo& rising, const AxisInfo& level) {
  return std::min({rising.aligned(), level.constant, level.divisor_at(1)});
}

}  // namespace

bool adds_vectors(const Kernel& kernel, const Operation& operation, const Target& target) {
  const auto* op = operation.as<Atomic>();
  // They came with the atomics on BF16.
  return op != nullptr && op->combiner == Combiner::add && operation.result == kNone &&
         is_float(kernel.values[op->value].element) && has_tile_of_pointers(kernel, op->access) &&
         target.has(Feature::bf16_atomics);
}

Contiguity::Contiguity(const Kernel& kernel, const Facts& facts)
    : kernel_(kernel),
      facts_(facts),
      values_(kernel.values.size()),
      variables_(kernel.variables.size()) {
  // A loop reads a variable before the write that may weaken it.
  for (bool has_changed = true; has_changed;) {
    has_changed = false;
    walk(kernel.body, [&](const Operation& operation) { has_changed |= learn(operation); });
  }
}

int Contiguity::vector_length(const Access& access, int axis) const {
  const Parameter& pointer = kernel_.parameters[access.tensor];
  return std::min({std::min(pointer.alignment, kVectorBytes) / size_of(pointer.element),
                   along(access.indices[0], axis).aligned(),
                   access.mask == kNone ? kEndless : along(access.mask, axis).constant});
}

int Contiguity::memory_axis(const Access& access) const {
  const auto [down, across] = values_[access.indices[0]].rises;
  return (down && !across) || kernel_.values[access.indices[0]].shape.columns == 1 ? 0 : 1;
}

bool Contiguity::learn(const Operation& operation) {
  if (const auto* op = operation.as<Write>()) return assign(op->variable, op->value);
  if (const auto* op = operation.as<Declare>()) {
    return op->initial != kNone && assign(op->variable, op->initial);
  }
  if (const auto* op = operation.as<Mma>()) variables_[op->accumulator] = Pattern{};

  const auto* loop = operation.as<For>();
  const ValueId id = loop != nullptr ? loop->index : operation.result;
  if (id == kNone) return false;
  const auto [element, shape] = kernel_.values[id];
  Pattern pattern = pattern_of(operation);
  if (!is_integer(element) || !holds(element, pattern.largest)) pattern.largest = kMayBeNegative;
  const int divisor = is_integer(element) ? pattern.divisor() : 1;
  for (const int axis : {0, 1}) {
    AxisInfo& runs = pattern.axes[axis];
    if (runs.constant >= shape[axis]) runs.constant = kEndless;
    if (runs.contiguous >= shape[axis]) runs.contiguous = shape[axis] == 1 ? 1 : kEndless;
    if (!is_integer(element) || is_narrow(element)) runs.contiguous = 1;
    if (runs.contiguous == 1) runs.divisor = divisor;
  }
  values_[id] = pattern;
  return false;
}

bool Contiguity::assign(VariableId variable, ValueId value) {
  std::optional<Pattern>& known = variables_[variable];
  Pattern pattern{.axes = values_[value].axes, .rises = values_[value].rises};
  for (const int axis : {0, 1}) {
    if (known) pattern.axes[axis] = common(pattern.axes[axis], known->axes[axis]);
  }
  const bool has_changed = !known || known->axes != pattern.axes;
  known = pattern;
  return has_changed;
}

Contiguity::Pattern Contiguity::pattern_of(const Operation& operation) const {
  const auto scalar = [](int divisor, std::int64_t largest) {
    return Pattern{{AxisInfo{.divisor = divisor}, AxisInfo{.divisor = divisor}}, largest};
  };
  if (const auto* loop = operation.as<For>()) {
    const std::int64_t end = values_[loop->end].largest;
    const std::int64_t largest = end >= 0 ? end : kLargestWord;
    return scalar(std::min(divisor(loop->begin), divisor(loop->step)),
                  values_[loop->begin].largest >= 0 ? largest : kMayBeNegative);
  }
  const auto [element, shape] = kernel_.values[operation.result];
  const auto* constant = operation.as<Constant>();
  if (const auto known = constant ? constant->integer : facts_.constant(operation.result)) {
    return scalar(factor_of(*known), std::max(*known, kMayBeNegative));
  }
  if (operation.as<Query>() || operation.as<Extent>()) return scalar(1, kLargestWord);
  if (operation.as<Iota>()) {
    Pattern iota{.largest = shape.size() - 1};
    const int axis = shape.rows > 1 ? 0 : 1;
    iota.axes[axis] = {.contiguous = kEndless, .divisor = kEndless};
    iota.rises[axis] = shape[axis] > 1;
    return iota;
  }
  if (const auto* op = operation.as<Elementwise>()) {
    return {{runs_of(*op, element, 0), runs_of(*op, element, 1)},
            largest_of(*op),
            {rises(*op, 0), rises(*op, 1)}};
  }
  if (const auto* op = operation.as<Transpose>()) {
    const Pattern& input = values_[op->input];
    return {{input.axes[1], input.axes[0]}, input.largest, {input.rises[1], input.rises[0]}};
  }
  if (const auto* op = operation.as<Reshape>()) {
    const int kept = factor_of(shape.columns | kernel_.values[op->input].shape.columns);
    return {{AxisInfo{}, cut(along(op->input, 1), kept)}, values_[op->input].largest};
  }
  if (const auto* op = operation.as<Read>()) return variables_[op->variable].value_or(Pattern{});
  return {};
}

AxisInfo Contiguity::runs_of(const Elementwise& op, DType result, int axis) const {
  const ValueId left = op.operands[op.function == Function::select ? 1 : 0];
  const ValueId right = op.operands.back();
  const AxisInfo &a = along(left, axis), &b = along(right, axis);
  const std::optional<std::int64_t> number = facts_.constant(right);
  const bool is_non_negative = values_[left].largest >= 0 || result == u32;
  const auto shifted = [&] { return 1 << std::min<int>(*number & (bits_of(result) - 1), 30); };

  int constant = kEndless;
  for (const ValueId id : op.operands) constant = std::min(constant, along(id, axis).constant);
  const auto multiples = [&](int of) { return AxisInfo{1, constant, of}; };
  const auto level = [&](int length) { return AxisInfo{1, std::max(constant, length), 1}; };
  const auto rising = [&](int length) {
    return AxisInfo{length, constant, std::min(a.divisor_at(length), b.divisor_at(length))};
  };

  switch (op.function) {
    case Function::broadcast: return a;
    case Function::cast: return rising(a.aligned());
    case Function::add:
      return rising(
          std::max(std::min(a.contiguous, b.constant), std::min(b.contiguous, a.constant)));
    case Function::sub: return rising(std::min(a.contiguous, b.constant));
    case Function::mul:
      if (number == 1) return a;
      return facts_.constant(left) == 1 ? b : multiples(product(divisor(left), divisor(right)));
    case Function::div: {
      if (number == 1) return a;
      AxisInfo quotient = level(is_non_negative ? between_multiples(a, b) : 1);
      if (number > 0 && divisor(left) % *number == 0) quotient.divisor = divisor(left) / *number;
      return quotient;
    }
    case Function::rem: return rising(is_non_negative ? between_multiples(a, b) : 1);
    case Function::shift_left: return multiples(product(divisor(left), number ? shifted() : 1));
    case Function::shift_right: return level(number ? std::min(a.aligned(), shifted()) : 1);
    case Function::bit_and: {
      const int low_ones = number ? factor_of(~*number) : 1;
      if (low_ones > 1) return cut(a, std::min(a.aligned(), low_ones));
      return {1, std::max(constant, between_multiples(a, b)),
              std::max(divisor(left), divisor(right))};
    }
    case Function::bit_or:
    case Function::bit_xor:
      return rising(std::max(between_multiples(a, b), between_multiples(b, a)));
    case Function::neg:
    case Function::abs:
    case Function::min:
    case Function::max: return rising(1);
    case Function::less: return level(between_multiples(a, b));
    case Function::less_equal: return level(between_multiples(b, a));
    case Function::select: return cut(common(a, b), along(op.operands[0], axis).constant);
    default: return level(1);
  }
}

// The caller drops a bound that the result's type does not hold, since the result may then wrap.
std::int64_t Contiguity::largest_of(const Elementwise& op) const {
  const std::int64_t a = values_[op.operands[op.function == Function::select ? 1 : 0]].largest;
  const std::int64_t b = values_[op.operands.back()].largest;
  const auto [lesser, greater] = std::minmax(a, b);
  if (op.function == Function::bit_and) return lesser >= 0 ? lesser : greater;
  if (op.function == Function::shift_right) return a;
  if (op.function == Function::rem) return a >= 0 && b > 0 ? std::min(a, b - 1) : a;
  if (lesser < 0) return kMayBeNegative;
  std::int64_t exact = 0;
  switch (op.function) {
    case Function::broadcast:
    case Function::cast:
    case Function::div: return a;
    case Function::min: return lesser;
    case Function::max:
    case Function::select: return greater;
    case Function::add: return __builtin_add_overflow(a, b, &exact) ? kMayBeNegative : exact;
    case Function::mul: return __builtin_mul_overflow(a, b, &exact) ? kMayBeNegative : exact;
    default: return kMayBeNegative;
  }
}

bool Contiguity::rises(const Elementwise& op, int axis) const {
  const auto is_one = [&](ValueId id) { return facts_.constant(id) == 1; };
  const bool scales = op.function == Function::mul || op.function == Function::div ||
                      op.function == Function::shift_left || op.function == Function::shift_right;
  return (!scales || std::ranges::any_of(op.operands, is_one)) &&
         std::ranges::any_of(op.operands, [&](ValueId id) { return values_[id].rises[axis]; });
}

}  // namespace octile::ir
