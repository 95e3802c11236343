#pragma once

#include <concepts>

namespace octile {

template <std::integral A, std::integral B>
constexpr auto ceil_div(A value, B divisor) {
  return (value + divisor - 1) / divisor;
}

template <std::integral A, std::integral B>
constexpr auto round_up(A value, B multiple) {
  return ceil_div(value, multiple) * multiple;
}

// The largest power of two that divides `value` and does not exceed `limit`, itself such a power.
template <std::integral T>
constexpr int power_of_two_factor(T value, int limit) {
  const T bits = value | static_cast<T>(limit);
  return static_cast<int>(bits & -bits);
}

}  // namespace octile
