#include "octile/runtime/memory/arena.h"

#include <map>
#include <mutex>

#include "octile/compiler/support/error.h"

namespace octile {

struct Arena::Buffer {
  Buffer(Device& device, std::size_t bytes)
      : device(&device), bytes(bytes), memory(static_cast<std::byte*>(device.allocate(bytes))) {}
  ~Buffer() { device->free(memory); }

  bool claim(const MemoryPlan::Block& block) {
    const std::scoped_lock lock(mutex);
    const auto above = live.lower_bound(block.offset + block.bytes);
    if (above != live.begin() && std::prev(above)->second > block.offset) return false;
    live.emplace_hint(above, block.offset, block.offset + block.bytes);
    return true;
  }

  void vacate(std::size_t offset) {
    const std::scoped_lock lock(mutex);
    live.erase(offset);
  }

  Device* device;
  std::size_t bytes;
  std::byte* memory;
  std::mutex mutex;                         // any thread may drop a tensor
  std::map<std::size_t, std::size_t> live;  // from where each block starts to where it ends
};

Arena::Arena(Device& device, std::size_t bytes)
    : buffer_(std::make_shared<Buffer>(device, bytes)), overflow_(device) {}

void Arena::follow(const MemoryPlan& plan) {
  require(plan.bytes <= buffer_->bytes, "a plan of {} bytes does not fit an arena of {}",
          plan.bytes, buffer_->bytes);
  blocks_ = plan.blocks;
  next_ = 0;
}

std::shared_ptr<void> Arena::allocate(std::size_t bytes) {
  const MemoryPlan::Block block = next_ < blocks_.size() ? blocks_[next_++] : MemoryPlan::Block();
  if (bytes == 0) return {buffer_, buffer_->memory};
  if (bytes <= block.bytes && buffer_->claim(block)) {
    return {buffer_->memory + block.offset,
            [buffer = buffer_, offset = block.offset](void*) { buffer->vacate(offset); }};
  }
  ++strays_;
  return overflow_.allocate(bytes);
}

}  // namespace octile
