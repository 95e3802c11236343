#pragma once

#include <cstddef>

namespace octile {

struct HostMemory {
  std::size_t total = 0;
  std::size_t available = 0;  // without swapping, and within the container's limit
};

HostMemory host_memory();

}  // namespace octile
