#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "octile/runtime/io/safetensors.h"
#include "octile/runtime/tensor/context.h"

namespace octile::models {

using Extents = std::vector<std::int64_t>;

// Dense floats of any type, in the host's memory.
struct HostTensor {
  DType element = f32;
  Extents extents;
  std::vector<std::byte> bytes;
  float inverse_scale = 1;  // an element stands for itself times this

  static HostTensor of(const io::StoredTensor& stored);
  static HostTensor of(const Context& context, const Tensor& tensor);
  // Rounds to nearest. In FP8, the scale takes the largest magnitude to the end of the range.
  static HostTensor of(DType element, Extents extents, std::vector<float> values);

  [[nodiscard]] std::vector<float> values() const;
  [[nodiscard]] HostTensor as(DType type) const;
  [[nodiscard]] HostTensor transposed() const;
  // Converts to the tensor's type if need be.
  void upload(const Context& context, const Tensor& to) const;
};

}  // namespace octile::models
