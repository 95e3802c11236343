#include "octile/compiler/interpreter/elementwise.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "octile/compiler/interpreter/scalar_math.h"
#include "octile/compiler/interpreter/tile.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "octile/compiler/interpreter/elementwise.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace octile::interpreter::HWY_NAMESPACE {
namespace {

using Truth = std::int32_t;

// Steps along one row of an input. A repeated lane is spread over a block that never advances, so
// one loop serves every way of broadcasting.
template <class Lane>
struct Cursor {
  using Block = std::array<Lane, kBlockLanes>;

  HWY_INLINE Cursor(const Sweep::Input& input, const std::byte* memory, int row, Block& spare)
      : lanes(reinterpret_cast<const Lane*>(memory + input.offset) + row * input.row_step) {
    if (!input.repeats) return;
    spare.fill(*lanes);
    lanes = spare.data();
    step = 0;
  }

  const Lane* lanes;
  int step = kBlockLanes;
};

template <class Function, class Out, class... In>
HWY_INLINE void sweep_row(Out* __restrict out, int columns, Cursor<In>... in) {
  for (const Out* end = out + columns; out < end; out += kBlockLanes) {
#pragma nounroll  // leaves it whole for the loop vectoriser
    for (int lane = 0; lane < kBlockLanes; ++lane) out[lane] = Function{}(in.lanes[lane]...);
    ((in.lanes += in.step), ...);
  }
}

template <class Function, class Out, class... In, std::size_t... kInput>
HWY_INLINE void sweep_rows(const Sweep& sweep, std::byte* memory, std::index_sequence<kInput...>) {
  auto* out = reinterpret_cast<Out*>(memory + sweep.output);
  const auto [rows, columns] = sweep.shape;
  if (sweep.shape.is_scalar()) {
    *out = Function{}(*reinterpret_cast<const In*>(memory + sweep.inputs[kInput].offset)...);
    return;
  }
  alignas(TileMemory::kAlignment) std::tuple<typename Cursor<In>::Block...> spare;
  // What a row's last block writes beyond it, the next row overwrites.
  for (int row = 0; row < rows; ++row, out += columns) {
    sweep_row<Function>(out, columns,
                        Cursor<In>(sweep.inputs[kInput], memory, row, std::get<kInput>(spare))...);
  }
}

template <class Function, class Out, class... In>
HWY_FLATTEN void sweep(const Sweep& sweep, std::byte* memory) {
  sweep_rows<Function, Out, In...>(sweep, memory, std::index_sequence_for<In...>{});
}

template <class Function, class Out, class... In>
Sweep::Loop loop_for(Out (Function::*)(In...) const) {
  return sweep<Function, Out, In...>;
}

// The loop that applies a lambda to every lane.
template <class Function>
Sweep::Loop loop(Function) {
  return loop_for(&Function::operator());
}

// From an i32, or from a narrow integer of the other sign.
Sweep::Loop wrapping_loop(DType to) {
  return with_narrow_integer(to, []<class To>(To) {
    return loop([](std::int32_t x) -> std::int32_t { return static_cast<To>(x); });
  });
}

// A lane holds a narrow type's value, and not its bits.
Sweep::Loop narrow_bitcast_loop(DType from, DType to) {
  if (is_float(to)) {
    return with_format(to, []<class Format>(Format) {
      return loop([](std::int32_t x) { return Format::decode(static_cast<Format::Code>(x)); });
    });
  }
  if (!is_float(from)) return wrapping_loop(to);
  return with_format(from, [=]<class Format>(Format) {
    using Signed = std::make_signed_t<typename Format::Code>;
    if (is_unsigned(to)) return loop([](float x) -> std::int32_t { return Format::pack(x); });
    return loop([](float x) -> std::int32_t { return static_cast<Signed>(Format::pack(x)); });
  });
}

template <class From>
Sweep::Loop cast_loop(DType to) {
  if (is_narrow_integer(to)) return wrapping_loop(to);
  if (is_narrow_float(to)) {
    return with_format(to, []<class Format>(Format) {
      return loop([](From x) { return Format::round(static_cast<float>(x)); });
    });
  }
  return with_lane(
      to, []<class To>(To) { return loop([](From x) { return scalar::convert<To>(x); }); });
}

template <std::floating_point T>
Sweep::Loop particular_loop(ir::Function function, DType /*type*/) {
  using enum ir::Function;
  switch (function) {
    case exp2: return loop([](T x) { return scalar::exp2(x); });
    case log2: return loop([](T x) { return std::log2(x); });
    case tanh: return loop([](T x) { return scalar::tanh(x); });
    case sin: return loop([](T x) { return std::sin(x); });
    case cos: return loop([](T x) { return std::cos(x); });
    case sqrt:
    case sqrt_rn: return loop([](T x) { return std::sqrt(x); });
    case rsqrt: return loop([](T x) { return 1 / std::sqrt(x); });
    case reciprocal: return loop([](T x) { return 1 / x; });
    case floor: return loop([](T x) { return std::floor(x); });
    case rint: return loop([](T x) { return std::rint(x); });
    case min_number: return loop([](T a, T b) { return scalar::min_number(a, b); });
    case max_number: return loop([](T a, T b) { return scalar::max_number(a, b); });
    case fma: return loop([](T a, T b, T c) { return std::fma(a, b, c); });
    default: internal_error("an integer function of floats");
  }
}

template <std::integral T>
Sweep::Loop particular_loop(ir::Function function, DType type) {
  using enum ir::Function;
  switch (function) {
    case rem: return loop([](T a, T b) { return scalar::rem(a, b); });
    case bit_not:
      if (type == boolean) return loop([](Truth x) { return x ^ 1; });
      return loop([](T x) { return ~x; });
    case bit_and: return loop([](T a, T b) { return a & b; });
    case bit_or: return loop([](T a, T b) { return a | b; });
    case bit_xor: return loop([](T a, T b) { return a ^ b; });
    case shift_left: return loop([](T a, T b) { return scalar::shift_left(a, b); });
    case shift_right: return loop([](T a, T b) { return scalar::shift_right(a, b); });
    default: internal_error("a float function of integers");
  }
}

template <class T>
Sweep::Loop common_loop(ir::Function function, DType from, DType to) {
  using enum ir::Function;
  switch (function) {
    case neg: return loop([](T x) { return scalar::neg(x); });
    case abs: return loop([](T x) { return scalar::abs(x); });
    case cast: return cast_loop<T>(to);
    case bitcast: return narrow_bitcast_loop(from, to);
    case add: return loop([](T a, T b) { return scalar::add(a, b); });
    case sub: return loop([](T a, T b) { return scalar::sub(a, b); });
    case mul: return loop([](T a, T b) { return scalar::mul(a, b); });
    case div: return loop([](T a, T b) { return scalar::div(a, b); });
    case min: return loop([](T a, T b) { return scalar::min(a, b); });
    case max: return loop([](T a, T b) { return scalar::max(a, b); });
    case equal: return loop([](T a, T b) -> Truth { return a == b; });
    case not_equal: return loop([](T a, T b) -> Truth { return a != b; });
    case less: return loop([](T a, T b) -> Truth { return a < b; });
    case less_equal: return loop([](T a, T b) -> Truth { return a <= b; });
    case select: return loop([](Truth condition, T a, T b) { return condition != 0 ? a : b; });
    default: return particular_loop<T>(function, from);
  }
}

}  // namespace

Sweep::Loop find_loop(ir::Function function, DType from, DType to) {
  return with_lane(from, [=]<class T>(T) {
    if (keeps_lanes(function, from, to)) return loop([](T x) { return x; });
    return common_loop<T>(function, from, to);
  });
}

}  // namespace octile::interpreter::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace octile::interpreter {

HWY_EXPORT(find_loop);

Sweep::Loop elementwise_loop(ir::Function function, DType from, DType to) {
  return HWY_DYNAMIC_DISPATCH(find_loop)(function, from, to);
}

bool keeps_lanes(ir::Function function, DType from, DType to) {
  if (function == ir::Function::cast) return from == to || to == widened(from);
  if (function == ir::Function::bitcast) return from == to || !is_narrow(from);
  return function == ir::Function::broadcast;
}

}  // namespace octile::interpreter
#endif
