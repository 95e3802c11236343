#include "octile/runtime/device/device.h"

#include <algorithm>
#include <mutex>
#include <unordered_map>

#include "octile/autotune/cache.h"
#include "octile/autotune/digest.h"
#include "octile/compiler/ir/printer.h"
#include "octile/compiler/support/error.h"
#include "octile/compiler/support/text.h"
#include "octile/runtime/device/out_of_memory.h"

namespace octile {

struct Device::State {
  // Has its own lock, so that kernels compile side by side, and each only once.
  struct ModuleSlot {
    std::mutex mutex;
    std::shared_ptr<const Module> module;
  };

  explicit State(const autotune::CacheSettings& settings) : cache(settings) {}

  autotune::Cache cache;
  autotune::Counters counters;

  std::mutex mutex;  // guards the rest
  std::unordered_map<void*, std::size_t> allocations;
  std::size_t allocated_bytes = 0, peak_bytes = 0;
  std::unordered_map<std::string, ModuleSlot> modules;
  std::unordered_map<std::string, std::shared_ptr<const Routine>> routines;
};

Device::Device(DeviceInfo info, autotune::Settings settings)
    : info_(std::move(info)),
      settings_(std::move(settings)),
      state_(std::make_unique<State>(settings_.cache)) {}

Device::~Device() = default;

void* Device::allocate(std::size_t bytes) {
  void* memory = try_allocate(std::max<std::size_t>(bytes, 1));
  const std::scoped_lock lock(state_->mutex);
  if (memory == nullptr) {
    throw OutOfMemory(
        fmt::format("out of memory on the {}: {} more is needed, with {} in use and {} free",
                    info_.name, format_bytes(bytes), format_bytes(state_->allocated_bytes),
                    format_bytes(available_bytes())));
  }
  state_->allocations[memory] = bytes;
  state_->allocated_bytes += bytes;
  state_->peak_bytes = std::max(state_->peak_bytes, state_->allocated_bytes);
  return memory;
}

void Device::free(void* memory) {
  {
    const std::scoped_lock lock(state_->mutex);
    const auto allocation = state_->allocations.extract(memory);
    invariant(!allocation.empty(), "freeing memory that this device did not allocate");
    state_->allocated_bytes -= allocation.mapped();
  }
  release(memory);
}

std::size_t Device::peak_bytes() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->peak_bytes;
}

void Device::reset_peak() {
  const std::scoped_lock lock(state_->mutex);
  state_->peak_bytes = state_->allocated_bytes;
}

std::shared_ptr<const Module> Device::load(const ir::Kernel& kernel) {
  const std::string digest = autotune::digest(ir::print(kernel));
  std::unique_lock table_lock(state_->mutex);
  State::ModuleSlot& slot = state_->modules[digest];
  table_lock.unlock();

  const std::scoped_lock slot_lock(slot.mutex);
  if (!slot.module) slot.module = compile(kernel, digest);
  return slot.module;
}

std::shared_ptr<const Routine> Device::find_routine(const std::string& key) const {
  const std::scoped_lock lock(state_->mutex);
  const auto found = state_->routines.find(key);
  return found == state_->routines.end() ? nullptr : found->second;
}

void Device::keep_routine(const std::string& key, std::shared_ptr<const Routine> routine) {
  const std::scoped_lock lock(state_->mutex);
  state_->routines[key] = std::move(routine);
}

void Device::forget_routines() {
  const std::scoped_lock lock(state_->mutex);
  state_->routines.clear();
}

autotune::Cache& Device::cache() const { return state_->cache; }
autotune::Counters& Device::counters() const { return state_->counters; }

}  // namespace octile
