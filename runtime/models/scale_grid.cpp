#include "octile/runtime/models/scale_grid.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "octile/compiler/interpreter/number_formats.h"
#include "octile/compiler/support/arithmetic.h"

namespace octile::models {
namespace {

// Calls visit(element, index of its block) for each element of a matrix.
void for_each_element(const ScaleGrid& grid, std::vector<float>& elements, const auto& visit) {
  const std::int64_t columns = grid.matrix[1], width = grid.block.columns;
  const std::int64_t across = ceil_div(columns, width);
  for (std::int64_t row = 0; row < grid.matrix[0]; ++row) {
    for (std::int64_t i = 0; i < across; ++i) {
      const std::int64_t block = row / grid.block.rows * across + i;
      const std::int64_t end = std::min(columns, (i + 1) * width);
      for (std::int64_t column = i * width; column < end; ++column)
        visit(elements[row * columns + column], block);
    }
  }
}

}  // namespace

Extents ScaleGrid::extents(const Extents& matrix, BlockShape block) {
  return {ceil_div(matrix[0], block.rows), ceil_div(matrix[1], block.columns)};
}

ScaleGrid ScaleGrid::from_amax(const HostTensor& wide, BlockShape block, DType type) {
  const Extents counts = extents(wide.extents, block);
  ScaleGrid grid{wide.extents, block, std::vector<float>(counts[0] * counts[1])};
  std::vector<float> values = wide.values();
  for_each_element(grid, values, [&](float value, std::int64_t i) {
    grid.scales[i] = std::max(grid.scales[i], std::abs(value));
  });
  for (float& scale : grid.scales) {
    scale = interpreter::round_to(
        type, std::max(scale / fp8_max(e4m3), std::numeric_limits<float>::min()));
  }
  return grid;
}

float ScaleGrid::at(std::int64_t row, std::int64_t column) const {
  return scales[row / block.rows * ceil_div(matrix[1], block.columns) + column / block.columns];
}

ScaleGrid ScaleGrid::subdivided(BlockShape smaller) const {
  ScaleGrid grid{matrix, smaller};
  for (std::int64_t row = 0; row < matrix[0]; row += smaller.rows) {
    for (std::int64_t column = 0; column < matrix[1]; column += smaller.columns)
      grid.scales.push_back(at(row, column));
  }
  return grid;
}

std::vector<float> ScaleGrid::expanded() const {
  std::vector<float> all(matrix[0] * matrix[1]);
  for_each_element(*this, all, [&](float& scale, std::int64_t i) { scale = scales[i]; });
  return all;
}

HostTensor ScaleGrid::quantize(const HostTensor& wide) const {
  std::vector<float> values = wide.values();
  for_each_element(*this, values, [&](float& value, std::int64_t i) { value /= scales[i]; });
  HostTensor codes{e4m3, matrix, std::vector<std::byte>(values.size())};
  interpreter::encode(e4m3, values.data(), codes.bytes.data(), values.size());
  return codes;
}

HostTensor ScaleGrid::dequantize(const HostTensor& codes) const {
  std::vector<float> values = codes.values();
  for_each_element(*this, values, [&](float& value, std::int64_t i) { value *= scales[i]; });
  return HostTensor::of(f32, matrix, std::move(values));
}

}  // namespace octile::models
