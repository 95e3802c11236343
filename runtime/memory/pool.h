#pragma once

#include "octile/runtime/device/device.h"
#include "octile/runtime/tensor/allocator.h"

namespace octile {

// Keeps freed blocks for the next request of about their size. Tensors may outlive it.
class Pool final : public Allocator {
 public:
  explicit Pool(Device& device);

  std::shared_ptr<void> allocate(std::size_t bytes) override;
  // Gives the unused blocks back to the device. This never happens unasked, since a graph that was
  // captured with this pool still uses its temporaries.
  void trim();

 private:
  struct Blocks;
  std::shared_ptr<Blocks> blocks_;
};

}  // namespace octile
