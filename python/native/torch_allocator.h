#pragma once

#include <cstdint>
#include <memory>
#include <stdexcept>
#include <vector>

#include "octile/runtime/tensor/allocator.h"
#include "octile/runtime/tensor/tensor.h"

namespace octile::python {

// The part of PyTorch's stable C interface that gives memory, which Python looks up for us. Each
// function returns zero if it succeeds.
struct Torch {
  using Handle = struct OpaqueTensor*;

  std::int32_t (*empty_strided)(std::int64_t rank, const std::int64_t* extents,
                                const std::int64_t* strides, std::int32_t dtype,
                                std::int32_t device_type, std::int32_t device_index, Handle* made);
  std::int32_t (*get_data_ptr)(Handle tensor, void** data);
  std::int32_t (*assign_tensors_out)(Handle tensor, Handle* another);
  std::int32_t (*delete_tensor_object)(Handle tensor);
  std::int32_t uint8, device_type, device_index;
};

// PyTorch's own allocator, for the current stream. It serves one call, and its blocks outlive it.
class TorchAllocator final : public Allocator {
 public:
  struct OutOfMemory : std::runtime_error {
    using std::runtime_error::runtime_error;
  };
  struct Place {
    Torch::Handle bytes;  // a new reference
    std::int64_t offset;  // zero unless other tensors lie in the same bytes
  };

  explicit TorchAllocator(const Torch& torch) : torch_(&torch) {}

  std::shared_ptr<void> allocate(std::size_t bytes) override;
  // Of a tensor that starts where something from allocate() does.
  [[nodiscard]] Place find(const Tensor& tensor) const;

 private:
  struct Block {
    const std::byte* data;
    std::size_t bytes;
    Torch::Handle handle;  // valid while the block is in use
  };

  std::shared_ptr<void> allocate_block(std::size_t bytes);

  const Torch* torch_;
  std::vector<Block> blocks_;
  std::shared_ptr<void> slab_;  // which scales and other single numbers share
  std::size_t slab_used_ = 0;
};

}  // namespace octile::python
