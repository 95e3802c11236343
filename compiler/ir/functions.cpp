#include "octile/compiler/ir/functions.h"

#include <algorithm>
#include <limits>
#include <numbers>

#include "octile/compiler/ir/type_rules.h"
#include "octile/compiler/ir/verifier.h"
#include "octile/compiler/support/error.h"

namespace octile::ir {
namespace {

using Operands = std::initializer_list<Operand>;

std::optional<Value> first_value(Operands operands) {
  for (const Operand& operand : operands) {
    if (operand.value()) return operand.value();
  }
  return {};
}

Value value_of(const Operand& x) {
  require(x.value().has_value(), "{}: a plain number is no tile; make one with Builder::constant",
          to_string(x.where()));
  return *x.value();
}

// The verifier judges the operands; this only finds the result's type if they are sound.
Value elementwise(Function function, Operands operands, std::optional<DType> result = {}) {
  const std::optional<Value> lead = first_value(operands);
  const Value model = lead ? *lead : value_of(*operands.begin());
  Builder& k = model.builder();
  Elementwise instruction{function};
  Type type{result.value_or(model.element())};
  for (const Operand& operand : operands) {
    const Value value = operand.resolve(k, model.element());
    instruction.operands.push_back(value.id());
    for (const int axis : {0, 1})
      type.shape[axis] = std::max(type.shape[axis], value.shape()[axis]);
  }
  return k.append(std::move(instruction), type, operands.begin()->where());
}

// Keeps the caller's line on the steps of a composite function.
Operand at(const Operand& origin, Value value) { return {value, origin.where()}; }

}  // namespace

Value operator-(const Operand& x) { return elementwise(Function::neg, {x}); }
Value operator~(const Operand& x) { return elementwise(Function::bit_not, {x}); }
Value operator!(const Operand& x) { return x == 0; }
Value operator+(const Operand& a, const Operand& b) { return elementwise(Function::add, {a, b}); }
Value operator-(const Operand& a, const Operand& b) { return elementwise(Function::sub, {a, b}); }
Value operator*(const Operand& a, const Operand& b) { return elementwise(Function::mul, {a, b}); }
Value operator/(const Operand& a, const Operand& b) { return elementwise(Function::div, {a, b}); }
Value operator%(const Operand& a, const Operand& b) { return elementwise(Function::rem, {a, b}); }
Value operator&(const Operand& a, const Operand& b) {
  return elementwise(Function::bit_and, {a, b});
}
Value operator|(const Operand& a, const Operand& b) {
  return elementwise(Function::bit_or, {a, b});
}
Value operator^(const Operand& a, const Operand& b) {
  return elementwise(Function::bit_xor, {a, b});
}
Value operator<<(const Operand& a, const Operand& b) {
  return elementwise(Function::shift_left, {a, b});
}
Value operator>>(const Operand& a, const Operand& b) {
  return elementwise(Function::shift_right, {a, b});
}
Value operator==(const Operand& a, const Operand& b) {
  return elementwise(Function::equal, {a, b}, boolean);
}
Value operator<(const Operand& a, const Operand& b) {
  return elementwise(Function::less, {a, b}, boolean);
}
Value operator>(const Operand& a, const Operand& b) { return b < a; }
Value operator>=(const Operand& a, const Operand& b) { return b <= a; }

Value operator!=(const Operand& a, const Operand& b) {
  return elementwise(Function::not_equal, {a, b}, boolean);
}

Value operator<=(const Operand& a, const Operand& b) {
  return elementwise(Function::less_equal, {a, b}, boolean);
}

Value minimum(const Operand& a, const Operand& b) { return elementwise(Function::min, {a, b}); }
Value maximum(const Operand& a, const Operand& b) { return elementwise(Function::max, {a, b}); }

Value minimum_number(const Operand& a, const Operand& b) {
  return elementwise(Function::min_number, {a, b});
}

Value maximum_number(const Operand& a, const Operand& b) {
  return elementwise(Function::max_number, {a, b});
}

Value fma(const Operand& a, const Operand& b, const Operand& c) {
  return elementwise(Function::fma, {a, b, c});
}

// A number takes the type of the other choice, and never that of the condition.
Value select(const Operand& condition, const Operand& then, const Operand& otherwise) {
  Builder& k = value_of(condition).builder();
  const std::optional<Value> lead = first_value({then, otherwise});
  const DType element = lead ? lead->element() : then.resolve(k).element();
  return elementwise(Function::select,
                     {condition, then.resolve(k, element), otherwise.resolve(k, element)}, element);
}

Value ceil_div(const Operand& value, const Operand& divisor) {
  // Not (value + divisor - 1) / divisor, which overflows near the top of i32.
  const Value quotient = value / divisor;
  return select(at(value, at(value, quotient) * divisor < value), at(value, quotient) + 1,
                quotient);
}

Value abs(const Operand& x) { return elementwise(Function::abs, {x}); }
Value exp2(const Operand& x) { return elementwise(Function::exp2, {x}); }
Value exp(const Operand& x) { return exp2(at(x, x * std::numbers::log2e)); }
Value log2(const Operand& x) { return elementwise(Function::log2, {x}); }
Value log(const Operand& x) { return at(x, log2(x)) * std::numbers::ln2; }
Value tanh(const Operand& x) { return elementwise(Function::tanh, {x}); }
Value sin(const Operand& x) { return elementwise(Function::sin, {x}); }
Value cos(const Operand& x) { return elementwise(Function::cos, {x}); }
Value sqrt(const Operand& x) { return elementwise(Function::sqrt, {x}); }
Value rsqrt(const Operand& x) { return elementwise(Function::rsqrt, {x}); }
Value reciprocal(const Operand& x) { return elementwise(Function::reciprocal, {x}); }
Value is_finite(const Operand& x) { return at(x, abs(x)) < std::numeric_limits<float>::infinity(); }
Value sqrt_rn(const Operand& x) { return elementwise(Function::sqrt_rn, {x}); }
Value floor(const Operand& x) { return elementwise(Function::floor, {x}); }
Value rint(const Operand& x) { return elementwise(Function::rint, {x}); }

Value cast(DType to, const Operand& x) {
  const DType from = value_of(x).element();
  if (from == to) return value_of(x);
  for (const DType type : {from, to}) {
    if (is_narrow(type) && from != widened(type) && to != widened(type)) {
      return cast(to, at(x, cast(widened(type), x)));
    }
  }
  return to == boolean ? x != 0 : elementwise(Function::cast, {x}, to);
}

Value bitcast(DType to, const Operand& x) {
  const DType from = value_of(x).element();
  if (is_narrow_float(from) && is_narrow_float(to)) {
    return bitcast(to, at(x, bitcast(size_of(from) == 1 ? u8 : u16, x)));
  }
  return elementwise(Function::bitcast, {x}, to);
}

Value broadcast(const Operand& x, Shape shape) {
  const Value value = value_of(x);
  if (value.shape() == shape) return value;
  return value.builder().append(Elementwise{Function::broadcast, {value.id()}},
                                {value.element(), shape}, x.where());
}

Value transpose(const Operand& x) {
  const Value value = value_of(x);
  if (value.shape().is_scalar()) return value;
  return value.builder().append(Transpose{value.id()},
                                {value.element(), value.shape().transposed()}, x.where());
}

Value slice(const Operand& x, int row, int column, Shape shape) {
  const Value value = value_of(x);
  if (row == 0 && column == 0 && shape == value.shape()) return value;
  return value.builder().append(Slice{value.id(), row, column}, {value.element(), shape},
                                x.where());
}

Value reshape(const Operand& x, Shape shape) {
  const Value value = value_of(x);
  if (shape == value.shape()) return value;
  const bool turns_a_vector =
      shape == value.shape().transposed() && (shape.rows == 1 || shape.columns == 1);
  if (turns_a_vector) return transpose(x);
  return value.builder().append(Reshape{value.id()}, {value.element(), shape}, x.where());
}

Value gather(const Operand& x, const Operand& places) {
  const Value value = value_of(x);
  const Value chosen = places.resolve(value.builder(), i32);
  return value.builder().append(Gather{value.id(), chosen.id()}, {value.element(), chosen.shape()},
                                x.where());
}

Value reduce(Combiner combiner, const Operand& x, int axis) {
  const Value value = value_of(x);
  const Kernel& kernel = value.builder().kernel();
  if (axis == -1) {
    warn_at(kernel, x.where(), "axis -1 reduces both axes, and not the last; write 1 or kBothAxes");
  } else if (axis != 0 && axis != 1 && axis != kBothAxes) {
    reject_at(kernel, x.where(), fmt::format("a tile has axes 0 and 1, not {}", axis));
  }
  Type type = value.type();
  if (axis != 1) type.shape.rows = 1;
  if (axis != 0) type.shape.columns = 1;
  if (type == value.type()) return value;
  return value.builder().append(Reduce{combiner, value.id()}, type, x.where());
}

Value sum(const Operand& x, int axis) { return reduce(Combiner::add, x, axis); }
Value max(const Operand& x, int axis) { return reduce(Combiner::max, x, axis); }
Value min(const Operand& x, int axis) { return reduce(Combiner::min, x, axis); }

Value mean(const Operand& x, int axis) {
  const Value total = sum(x, axis);
  const int count = value_of(x).shape().size() / total.shape().size();
  return at(x, total) * (1.0 / count);
}

Value cumulative_sum(const Operand& x, int axis) {
  const Value value = value_of(x);
  return value.builder().append(Scan{axis, value.id()}, value.type(), x.where());
}

namespace {

Value product(const Operand& a, const Operand& b, bool is_fast) {
  const Value left = value_of(a);
  Builder& k = left.builder();
  const Value right = b.resolve(k);
  return k.append(Dot{left.id(), right.id(), is_fast},
                  {sum_type(left.element()), {left.shape().rows, right.shape().columns}},
                  a.where());
}

}  // namespace

Value dot(const Operand& a, const Operand& b) { return product(a, b, /*is_fast=*/false); }
Value fast_dot(const Operand& a, const Operand& b) { return product(a, b, /*is_fast=*/true); }

}  // namespace octile::ir
