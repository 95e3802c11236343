#pragma once

#include <string>

#include "octile/runtime/tensor/tensor.h"

namespace octile {

// A live view of some state: read it to save the state, and write it to restore it.
struct NamedTensor {
  std::string name;
  Tensor tensor;
};

}  // namespace octile
