#pragma once

#include <functional>
#include <future>
#include <latch>
#include <vector>

namespace octile {

// Starts work(0) to work(count - 1) together, each on a thread of its own, and waits for them.
inline void on_threads(int count, const std::function<void(int thread)>& work) {
  std::latch start(count);
  std::vector<std::future<void>> threads(count);
  for (int thread = 0; thread < count; ++thread) {
    threads[thread] = std::async(std::launch::async, [&, thread] {
      start.arrive_and_wait();
      work(thread);
    });
  }
  for (std::future<void>& thread : threads) thread.get();
}

}  // namespace octile
