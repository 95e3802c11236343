#include "octile/runtime/models/host_tensor.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "octile/compiler/interpreter/number_formats.h"

namespace octile::models {

HostTensor HostTensor::of(const io::StoredTensor& stored) {
  return {stored.element, stored.extents, {stored.bytes.begin(), stored.bytes.end()}};
}

HostTensor HostTensor::of(const Context& context, const Tensor& tensor) {
  HostTensor result{tensor.element(),
                    {tensor.extents().begin(), tensor.extents().end()},
                    std::vector<std::byte>(tensor.size() * size_of(tensor.element()))};
  context.download(result.bytes, tensor);
  return result;
}

HostTensor HostTensor::of(DType element, Extents extents, std::vector<float> values) {
  HostTensor result{element, std::move(extents),
                    std::vector<std::byte>(values.size() * size_of(element))};
  if (is_fp8(element)) {
    float amax = 0;
    for (const float value : values) amax = std::max(amax, std::abs(value));
    result.inverse_scale = std::max(amax / fp8_max(element), std::numeric_limits<float>::min());
    for (float& value : values) value /= result.inverse_scale;
  }
  interpreter::encode(element, values.data(), result.bytes.data(), values.size());
  return result;
}

std::vector<float> HostTensor::values() const {
  std::vector<float> values(bytes.size() / size_of(element));
  interpreter::decode(element, bytes.data(), values.data(), values.size());
  if (inverse_scale == 1) return values;
  for (float& value : values) value *= inverse_scale;
  return values;
}

HostTensor HostTensor::as(DType type) const {
  return type == element ? *this : of(type, extents, values());
}

HostTensor HostTensor::transposed() const {
  const std::int64_t rows = extents[0], columns = extents[1];
  const std::vector<float> from = values();
  std::vector<float> to(from.size());
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t column = 0; column < columns; ++column) {
      to[column * rows + row] = from[row * columns + column];
    }
  }
  return of(element, {columns, rows}, std::move(to));
}

void HostTensor::upload(const Context& context, const Tensor& to) const {
  if (to.element() == element && inverse_scale == 1) return context.upload(to, bytes);
  context.write(to, values());
}

}  // namespace octile::models
