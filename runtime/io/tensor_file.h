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

}  // namespace octile::io
