#pragma once

#include <cstdint>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <semaphore>
#include <string>
#include <unordered_map>
#include <vector>

#include "octile/runtime/device/routine.h"
#include "octile/runtime/tensor/allocator.h"

namespace octile::python {

// Keeps a new token count from waiting for the compiler. Every routine is right for any count, so
// the one for the nearest count stands in while another thread compiles the best. Thread-safe.
class StandIns {
 public:
  // A stream that makes those swaps, for one call of `tokens` tokens.
  std::unique_ptr<Stream> wrap(Device& device, std::unique_ptr<Stream> stream, Allocator& allocator,
                               std::int64_t tokens);
  // Null if `wanted` itself is to run.
  const Routine* find(const Routine& wanted, std::int64_t tokens);
  // Waits until no thread is compiling.
  void finish();

 private:
  static constexpr int kThreads = 4;  // leaves cores for the caller's own work

  struct Entry {
    std::shared_ptr<const Routine> routine;
    std::int64_t tokens = 0;  // of the first call that wanted it
    const Routine* stand_in = nullptr;
    std::shared_future<void> compiled;  // valid while there is a stand-in

    const Routine* current_stand_in();
  };

  void admit(Entry& entry);

  std::mutex mutex_;
  std::counting_semaphore<kThreads> threads_{kThreads};
  std::unordered_map<const Routine*, Entry> entries_;
  std::multimap<std::string, Entry*> by_family_;  // whose problems differ only in their sizes
};

}  // namespace octile::python
