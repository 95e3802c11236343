#pragma once

#include <algorithm>
#include <cmath>

#include "octile/runtime/tensor/quantized.h"
#include "tests/support/op_fixture.h"

namespace octile {

// Rounds to nearest even and saturates, from the formats' definitions.
inline double round_to_fp8(DType format, double x) {
  if (std::isnan(x)) return x;
  const int fraction_bits = format == e4m3 ? 3 : 2;
  const int least_exponent = format == e4m3 ? -6 : -14;
  const double largest = format == e4m3 ? 448 : 57344;
  const double clamped = std::clamp(x, -largest, largest);
  const int exponent = std::max(std::ilogb(clamped), least_exponent);
  const double spacing = std::ldexp(1.0, exponent - fraction_bits);
  return std::nearbyint(clamped / spacing) * spacing;
}

template <class T>
std::vector<T> transposed(const std::vector<T>& matrix, int columns) {
  const std::size_t rows = matrix.size() / columns;
  std::vector<T> result(matrix.size());
  for (std::size_t i = 0; i < matrix.size(); ++i)
    result[i % columns * rows + i / columns] = matrix[i];
  return result;
}

template <class T>
double largest_magnitude(const std::vector<T>& values) {
  double largest = 0;
  for (const double value : values) largest = std::max(largest, std::abs(value));
  return largest;
}

inline Destination make_destination(const Context& context, DType element, int rows, int columns,
                                    float scale) {
  return {
      {context.empty(element, {rows, columns}), context.empty(element, {columns, rows}),
       context.zeros(f32, {1})},
      {make_tensor(context, f32, {1}, {scale}), context.zeros(f32, {1}), context.zeros(i32, {1})}};
}

}  // namespace octile
