#include "python/native/torch_allocator.h"

#include <algorithm>

#include "octile/compiler/support/error.h"

namespace octile::python {

std::shared_ptr<void> TorchAllocator::allocate(std::size_t bytes) {
  constexpr std::size_t kTiny = 16, kSlabBytes = 32 * kAlignment;
  if (bytes > kTiny) return allocate_block(bytes);
  if (!slab_ || slab_used_ + kAlignment == kSlabBytes) {
    slab_ = allocate_block(kSlabBytes);
    slab_used_ = 0;
  }
  slab_used_ += kAlignment;
  return {slab_, static_cast<std::byte*>(slab_.get()) + slab_used_};
}

TorchAllocator::Place TorchAllocator::find(const Tensor& tensor) const {
  const auto* data = static_cast<const std::byte*>(tensor.data());
  // Earlier blocks at the same address have been freed.
  const auto found = std::find_if(blocks_.rbegin(), blocks_.rend(), [&](const Block& block) {
    return block.data <= data && data < block.data + block.bytes;
  });
  invariant(found != blocks_.rend(), "a result was not allocated by the call that returns it");
  Place place{nullptr, data - found->data};
  invariant(torch_->assign_tensors_out(found->handle, &place.bytes) == 0, "PyTorch gave no handle");
  return place;
}

std::shared_ptr<void> TorchAllocator::allocate_block(std::size_t bytes) {
  const auto extent = static_cast<std::int64_t>(bytes);
  const std::int64_t stride = 1;
  Torch::Handle handle = nullptr;
  if (torch_->empty_strided(1, &extent, &stride, torch_->uint8, torch_->device_type,
                            torch_->device_index, &handle) != 0) {
    throw OutOfMemory(fmt::format("out of memory: PyTorch cannot allocate {} bytes", bytes));
  }
  const std::shared_ptr<OpaqueTensor> owner(handle, torch_->delete_tensor_object);
  void* data = nullptr;
  invariant(torch_->get_data_ptr(handle, &data) == 0, "PyTorch gave a tensor with no memory");
  blocks_.push_back({static_cast<const std::byte*>(data), bytes, handle});
  return {owner, data};
}

}  // namespace octile::python
