#include "octile/compiler/nvptx/elementwise.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "octile/compiler/ir/type_rules.h"
#include "octile/compiler/support/error.h"

namespace octile::nvptx {

using ir::Combiner;
using ir::Function;

namespace {

// The conversions put their first source in the high half.
Reg narrow_word(DType to, const Regs& x, const Target& target) {
  Emitter& e = x[0].emitter();
  if (is_fp8(to)) {
    return e.compute(fmt::format("{{ .reg .b16 low, high; cvt.rn.satfinite.{0}x2.f32 low, $2, $1; "
                                 "cvt.rn.satfinite.{0}x2.f32 high, $4, $3; "
                                 "mov.b32 $0, {{low, high}}; }}",
                                 name_of(to)),
                     Kind::word, x);
  }
  if (!target.has_bf16_mma()) return e.narrow(x[0], to) | e.narrow(x[1], to) << 16;
  return e.compute(fmt::format("cvt.rn.{}x2.f32 $0, $2, $1;", name_of(to)), Kind::word, x);
}

Elements narrow(DType to, const Regs& reals, const Target& target) {
  const std::size_t lanes = 4 / size_of(to);
  Regs words;
  for (std::size_t first = 0; first < reals.size(); first += lanes) {
    Regs group;
    for (std::size_t i = first; i < first + lanes; ++i) {
      group.push_back(reals[std::min(i, reals.size() - 1)]);
    }
    words.push_back(narrow_word(to, group, target));
  }
  return from_words(to, words, static_cast<int>(reals.size()));
}

Reg convert(DType from, DType to, const Element& x) {
  if (is_narrow(from)) return widen(from, x);
  if (is_narrow(to)) return x.reg;  // its lowest lane
  const DType integer = from == f32 ? to : from;
  return x.reg.emitter().convert(x.reg, kind_of(to), integer == i32 || integer == i64);
}

Reg on_reals(std::string_view instruction, const Regs& x) {
  std::string ptx = fmt::format("{}.f32 $0", instruction);
  for (std::size_t i = 1; i <= x.size(); ++i) ptx += fmt::format(", ${}", i);
  return x[0].emitter().compute(ptx + ";", Kind::real, x);
}

Reg unary(Function function, DType type, Reg x) {
  Emitter& e = x.emitter();
  switch (function) {
    case Function::neg: return e.negate(x);
    case Function::abs: return type == u32 ? x : e.absolute(x);
    case Function::bit_not: return ~x;
    case Function::exp2: return on_reals("ex2.approx.ftz", {x});
    case Function::log2: return on_reals("lg2.approx", {x});
    case Function::tanh: return on_reals("tanh.approx", {x});
    case Function::sin: return on_reals("sin.approx", {x});
    case Function::cos: return on_reals("cos.approx", {x});
    case Function::sqrt: return on_reals("sqrt.approx", {x});
    case Function::rsqrt: return on_reals("rsqrt.approx", {x});
    case Function::reciprocal: return on_reals("rcp.approx", {x});
    case Function::sqrt_rn: return on_reals("sqrt.rn", {x});
    case Function::floor: return on_reals("cvt.rmi.f32", {x});
    case Function::rint: return on_reals("cvt.rni.f32", {x});
    default: internal_error("not a unary function");
  }
}

// LLVM takes a division as proof that its divisor is not zero, and would drop a kernel's own test.
Reg defined_divisor(Reg b) {
  if (b.kind() == Kind::real) return b;
  Emitter& e = b.emitter();
  return e.select(equal(b, 0), e.integer(b.kind(), 1), b);
}

Reg binary(Function function, DType type, Reg a, Reg b) {
  if (function == Function::div || function == Function::rem) b = defined_divisor(b);
  const auto by_sign = [&](Binary if_signed, Binary if_unsigned) {
    return apply(type == u32 ? if_unsigned : if_signed, a, b);
  };
  switch (function) {
    case Function::add: return a + b;
    // LLVM would fuse this with a product, and negate a loaded operand by an extra instruction.
    case Function::sub: return type == f32 ? on_reals("sub", {a, b}) : a - b;
    case Function::mul: return a * b;
    case Function::div: return by_sign(Binary::div, Binary::unsigned_div);
    case Function::rem: return by_sign(Binary::rem, Binary::unsigned_rem);
    case Function::min: return by_sign(Binary::min, Binary::unsigned_min);
    case Function::max: return by_sign(Binary::max, Binary::unsigned_max);
    case Function::min_number: return on_reals("min", {a, b});
    case Function::max_number: return on_reals("max", {a, b});
    case Function::bit_and: return a & b;
    case Function::bit_or: return a | b;
    case Function::bit_xor: return a ^ b;
    case Function::shift_left: return a << (b & (8 * size_of(type) - 1));
    case Function::shift_right:
      b = b & (8 * size_of(type) - 1);
      return by_sign(Binary::shift_right, Binary::unsigned_shift_right);
    case Function::equal: return equal(a, b);
    case Function::not_equal: return apply(Binary::not_equal, a, b);
    case Function::less: return by_sign(Binary::less, Binary::unsigned_less);
    case Function::less_equal: return by_sign(Binary::less_equal, Binary::unsigned_less_equal);
    default: internal_error("not a binary function");
  }
}

Element evaluate(Function function, const std::vector<Tile>& operands, DType result,
                 Coordinate offset) {
  const DType type = operands.back().type;
  const Element& first = element_at(operands.front(), offset);
  Emitter& e = first.reg.emitter();
  if (function == Function::broadcast) return first;
  if (function == Function::cast) return {convert(type, result, first)};
  if (function == Function::bitcast) return {e.bitcast(first.reg, kind_of(result)), first.lane};
  if (operands.size() == 1) return {unary(function, type, first.reg)};

  const Element& last = element_at(operands.back(), offset);
  if (operands.size() == 2) return {binary(function, type, first.reg, last.reg)};
  const Element& then = element_at(operands[1], offset);
  if (function == Function::fma) return {on_reals("fma.rn", {first.reg, then.reg, last.reg})};
  if (then.lane == last.lane) return {e.select(first.reg, then.reg, last.reg), last.lane};
  return {e.select(first.reg, to_words(type, {&then, 1})[0], to_words(type, {&last, 1})[0])};
}

}  // namespace

const Element& element_at(const Tile& operand, Coordinate offset) {
  if (operand.elements.size() == 1) return operand.elements[0];
  const ir::Shape shape = operand.shape();
  // Registers past the shape hold nothing, so any element serves them.
  const Coordinate own = {shape.rows == 1 ? 0 : offset.row, shape.columns == 1 ? 0 : offset.column};
  return operand.elements[std::max(operand.layout->find(own), 0)];
}

Tile lower_elementwise(Function function, const std::vector<Tile>& operands, DType result,
                       const LayoutPointer& layout, const Target& target) {
  if (function == Function::cast && is_narrow_float(result)) {
    return {result, layout, narrow(result, registers_of(operands[0]), target)};
  }
  Tile tile{result, layout};
  for (const Coordinate offset : layout->registers()) {
    tile.elements.push_back(evaluate(function, operands, result, offset));
  }
  return tile;
}

// A shift, and not the word's upper half: where ptxas 13.0 finds late that the word is constant, it
// converts a stray number in place of that half.
Reg widen_fp8_pair(DType type, Reg word, int pair) {
  return word.emitter().compute(
      fmt::format("{{ .reg .b16 h0, h1; mov.b32 {{h0, h1}}, $1; cvt.rn.f16x2.{}x2 $0, h0; }}",
                  name_of(type)),
      Kind::word, {word >> pair * 16});
}

Reg widen(DType type, const Element& element) {
  Emitter& e = element.reg.emitter();
  const auto half = [&](Reg pair, int lane) {
    return e.compute(
        fmt::format("{{ .reg .b16 h0, h1; mov.b32 {{h0, h1}}, $1; cvt.f32.f16 $0, h{}; }}", lane),
        Kind::real, {pair});
  };
  if (!is_narrow(type)) return element.reg;
  if (is_integer(type)) {
    const int spare = 32 - bits_of(type);
    return apply(is_signed(type) ? Binary::shift_right : Binary::unsigned_shift_right,
                 element.reg << (spare - element.lane * bits_of(type)), spare);
  }
  if (type == f16) return half(element.reg, element.lane);
  if (type == bf16) {
    return e.bitcast(element.lane == 0 ? element.reg << 16 : element.reg & 0xffff0000, Kind::real);
  }
  return half(widen_fp8_pair(type, element.reg, element.lane / 2), element.lane % 2);
}

Reg combine(Combiner combiner, DType type, Reg a, Reg b) {
  return binary(ir::function_of(combiner), type, a, b);
}

Reg identity(Emitter& e, Combiner combiner, DType type) {
  if (combiner == Combiner::min_number || combiner == Combiner::max_number) {
    return e.real(std::numeric_limits<double>::quiet_NaN());
  }
  if (combiner == Combiner::bit_and) return e.integer(kind_of(type), -1);
  const auto pick = [&]<class T>(T lowest, T highest) {
    if (combiner == Combiner::min) return highest;
    return combiner == Combiner::max ? lowest : T{0};
  };
  const auto integer = [&]<class T>(T) {
    return e.integer(kind_of(type),
                     pick(std::numeric_limits<T>::min(), std::numeric_limits<T>::max()));
  };
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (type == f32) return e.real(pick(-kInfinity, kInfinity));
  if (type == i64) return integer(std::int64_t{});
  return type == u32 ? integer(std::uint32_t{}) : integer(std::int32_t{});
}

}  // namespace octile::nvptx
