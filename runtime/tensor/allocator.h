#pragma once

#include <cstddef>
#include <memory>

namespace octile {

// Where tensors get their memory. One allocator serves one stream, so a block may be handed out
// again as soon as its last reference goes, even while kernels that use it are still queued.
class Allocator {
 public:
  static constexpr std::size_t kAlignment = 256;

  virtual ~Allocator() = default;
  // Aligned, and uninitialised.
  virtual std::shared_ptr<void> allocate(std::size_t bytes) = 0;
};

}  // namespace octile
