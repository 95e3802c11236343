#pragma once

#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>
#include <numbers>
#include <type_traits>

#include "octile/compiler/interpreter/float_formats.h"

// The meaning of the IR's functions on one lane, in a form that vectorises. Each is defined for
// every input, since loops run past the end of a row.
namespace octile::interpreter::scalar {

// The type in which arithmetic on `T` wraps.
template <class T>
using Wrapping =
    std::conditional_t<std::integral<T>, std::make_unsigned<T>, std::type_identity<T>>::type;

template <class T>
T neg(T x) {
  return -Wrapping<T>(x);
}

template <class T>
T abs(T x) {
  if constexpr (std::floating_point<T>) {
    return std::fabs(x);
  } else {
    return x < 0 ? neg(x) : x;
  }
}

template <class T>
T add(T a, T b) {
  return Wrapping<T>(a) + Wrapping<T>(b);
}

template <class T>
T sub(T a, T b) {
  return Wrapping<T>(a) - Wrapping<T>(b);
}

template <class T>
T mul(T a, T b) {
  return Wrapping<T>(a) * Wrapping<T>(b);
}

// As on a GPU, no integer division traps.
template <class T>
T div(T a, T b) {
  if constexpr (std::integral<T>) {
    if (b == 0) return T(-1);
    if (std::is_signed_v<T> && b == T(-1)) return neg(a);
  }
  return a / b;
}

template <std::integral T>
T rem(T a, T b) {
  return sub(a, mul(div(a, b), b));
}

template <class T>
T min(T a, T b) {
  const T least = a < b ? a : b;
  return std::floating_point<T> && std::isnan(a) ? a : least;
}

template <class T>
T max(T a, T b) {
  const T greatest = a > b ? a : b;
  return std::floating_point<T> && std::isnan(a) ? a : greatest;
}

inline float min_number(float a, float b) { return a < b || std::isnan(b) ? a : b; }
inline float max_number(float a, float b) { return a > b || std::isnan(b) ? a : b; }

template <std::integral T>
T bit_and(T a, T b) {
  return a & b;
}

template <std::integral T>
T bit_or(T a, T b) {
  return a | b;
}

template <std::integral T>
T bit_xor(T a, T b) {
  return a ^ b;
}

template <std::integral T>
T shift_left(T a, T count) {
  return Wrapping<T>(a) << (count & (8 * sizeof(T) - 1));
}

template <std::integral T>
T shift_right(T a, T count) {
  return a >> (count & (8 * sizeof(T) - 1));
}

template <class To, class From>
To convert(From x) {
  if constexpr (std::integral<To> && std::floating_point<From>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(x)) return 0;
    if (x >= static_cast<From>(Limits::max())) return Limits::max();
    if (x <= static_cast<From>(Limits::min())) return Limits::min();
  }
  return static_cast<To>(x);
}

// Within two units in the last place, and exact for integers. As on a GPU, what would be subnormal
// is zero; that also keeps softmax tails off the slow path that some processors take for them.
inline float exp2(float x) {
  constexpr float kShifter = 1.5F * power_of_two(kF32MantissaBits);
  const float shifted = x + kShifter;
  const float f = x - (shifted - kShifter);
  // The Taylor series of 2^f, for |f| <= 1/2.
  float power = 1.5252734e-5F;
  power = power * f + 1.5403530e-4F;
  power = power * f + 1.3333558e-3F;
  power = power * f + 9.6181291e-3F;
  power = power * f + 5.5504109e-2F;
  power = power * f + 2.4022651e-1F;
  power = power * f + std::numbers::ln2_v<float>;
  power = power * f + 1;
  const float scaled = from_bits(bits_of(power) + (bits_of(shifted) << kF32MantissaBits));
  const float beyond = x * kInfinity;  // NaN stays NaN
  return x < -126 ? 0 : (x < 128 ? scaled : beyond);
}

inline float tanh(float x) {
  // The closed form cancels near zero, where the Taylor series takes over.
  const float s = x * x;
  const float series =
      x + x * s * (-1.0F / 3 + s * (2.0F / 15 + s * (-17.0F / 315 + s * (62.0F / 2835))));
  const float growth = exp2(std::fabs(x) * (2 * std::numbers::log2e_v<float>));
  const float closed = std::copysign(1 - 2 / (growth + 1), x);
  return std::fabs(x) < 0.3F ? series : closed;
}

}  // namespace octile::interpreter::scalar
