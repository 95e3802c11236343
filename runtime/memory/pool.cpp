#include "octile/runtime/memory/pool.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "octile/compiler/support/arithmetic.h"

namespace octile {

struct Pool::Blocks {
  explicit Blocks(Device& device) : device(&device) {}
  ~Blocks() { trim(); }

  std::pair<std::size_t, void*> take(std::size_t bytes) {
    const std::scoped_lock lock(mutex);
    const auto fit = unused.lower_bound(bytes);
    if (fit == unused.end() || fit->first > bytes + bytes / 2) {
      return {bytes, device->allocate(bytes)};
    }
    const std::pair<std::size_t, void*> block = *fit;
    unused.erase(fit);
    return block;
  }

  void put_back(std::size_t bytes, void* memory) {
    const std::scoped_lock lock(mutex);
    unused.emplace(bytes, memory);
  }

  void trim() {
    const std::scoped_lock lock(mutex);
    for (const auto& [bytes, memory] : unused) device->free(memory);
    unused.clear();
  }

  Device* device;
  std::mutex mutex;  // any thread may drop a tensor
  std::multimap<std::size_t, void*> unused;
};

Pool::Pool(Device& device) : blocks_(std::make_shared<Blocks>(device)) {}

std::shared_ptr<void> Pool::allocate(std::size_t bytes) {
  const auto block = blocks_->take(round_up(std::max(bytes, kAlignment), kAlignment));
  return {block.second,
          [blocks = blocks_, size = block.first](void* memory) { blocks->put_back(size, memory); }};
}

void Pool::trim() { blocks_->trim(); }

}  // namespace octile
