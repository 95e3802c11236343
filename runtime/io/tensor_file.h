#pragma once

#include <string>
#include <vector>

#include "octile/runtime/tensor/context.h"
#include "octile/runtime/tensor/named_tensor.h"

// Between tensors on a device and safetensors files.
namespace octile::io {

void save_tensors(const Context& context, const std::string& path,
                  const std::vector<NamedTensor>& tensors);

// The file must hold exactly these names and shapes. One float type is converted to another.
// Nothing is written to the tensors unless all of them match.
void load_tensors(const Context& context, const std::string& path,
                  const std::vector<NamedTensor>& tensors);

// The same, where each tensor takes only the rows from `first` of one that has `extents`.
struct TensorRows {
  std::string name;
  std::vector<std::int64_t> extents;
  Tensor tensor;
  std::int64_t first = 0;
};
void load_rows(const Context& context, const std::string& path,
               const std::vector<TensorRows>& tensors);

}  // namespace octile::io
