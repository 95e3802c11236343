#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

namespace octile::ranks {

// After a network error NCCL's kernels may never end, and the host can then block in nearly any
// call to the driver or to MPI. So a thread of its own looks for such an error, and aborts. If its
// owner has not unwound a few seconds later, it ends the process with status 1.
class Watchdog {
 public:
  using FindFailure = std::function<std::optional<std::string>()>;

  // `abort` is called once: on a failure, or else on destruction.
  Watchdog(FindFailure find_failure, std::function<void()> abort);
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  ~Watchdog();

  // Throws Error if there has been a failure.
  void check();

 private:
  void watch();
  bool has_failed();  // needs the lock

  FindFailure find_failure_;
  std::function<void()> abort_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::optional<std::string> failure_;
  bool is_closing_ = false;
  std::thread thread_;
};

}  // namespace octile::ranks
