#include "octile/compiler/ir/type_rules.h"

#include <utility>

#include "octile/compiler/support/error.h"

namespace octile::ir {

bool holds(DType type, std::int64_t number) {
  switch (type) {
    case boolean: return number == 0 || number == 1;
    case i8: return std::in_range<std::int8_t>(number);
    case u8: return std::in_range<std::uint8_t>(number);
    case i16: return std::in_range<std::int16_t>(number);
    case u16: return std::in_range<std::uint16_t>(number);
    case i32: return std::in_range<std::int32_t>(number);
    case u32: return std::in_range<std::uint32_t>(number);
    default: return true;
  }
}

int arity(Function function) {
  if (function < Function::add) return 1;
  return function < Function::fma ? 2 : 3;
}

bool accepts(Function function, DType type) {
  using enum Function;
  const bool is_wide_integer = is_integer(type) && !is_narrow(type);
  switch (function) {
    case cast:
    case broadcast:
    case select: return true;
    case exp2:
    case log2:
    case tanh:
    case sin:
    case cos:
    case sqrt:
    case rsqrt:
    case reciprocal:
    case sqrt_rn:
    case floor:
    case rint:
    case min_number:
    case max_number:
    case fma: return type == f32;
    case bit_not:
    case bit_and:
    case bit_or:
    case bit_xor: return is_wide_integer || type == boolean;
    case rem:
    case shift_left:
    case shift_right: return is_wide_integer;
    case equal:
    case not_equal: return !is_narrow(type);
    case bitcast: return type != boolean;
    default: return is_arithmetic(type);
  }
}

bool gives(Function function, DType from, DType to) {
  using enum Function;
  switch (function) {
    case cast:
      if (is_narrow(from)) return to == widened(from);
      return is_narrow(to) ? from == widened(to) : to != boolean;
    case bitcast:
      return to != boolean && size_of(from) == size_of(to) &&
             !(is_narrow_float(from) && is_narrow_float(to));
    case equal:
    case not_equal:
    case less:
    case less_equal: return to == boolean;
    default: return to == from;
  }
}

Function function_of(Combiner combiner) {
  switch (combiner) {
    case Combiner::add: return Function::add;
    case Combiner::min: return Function::min;
    case Combiner::max: return Function::max;
    case Combiner::min_number: return Function::min_number;
    case Combiner::max_number: return Function::max_number;
    case Combiner::bit_and: return Function::bit_and;
    case Combiner::bit_or: return Function::bit_or;
    case Combiner::bit_xor: return Function::bit_xor;
    default: internal_error("a combiner of atomics alone");
  }
}

bool reduces(Combiner combiner, DType type) {
  return combiner < Combiner::exchange && is_arithmetic(type) &&
         accepts(function_of(combiner), type);
}

bool is_atomic(Combiner combiner, DType type) {
  using enum Combiner;
  switch (combiner) {
    case add: return is_arithmetic(type) || type == f16 || type == bf16;
    case min_number:
    case max_number: return false;
    case exchange: return is_arithmetic(type);
    case amax: return type == f32;
    default: return reduces(combiner, type);
  }
}

}  // namespace octile::ir
