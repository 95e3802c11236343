#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>

#include "bench/row.h"

namespace octile::bench {

// A child process that sends JSON to its parent. A kernel that faults ends a process's use of the
// GPU, and one that hangs never returns; in a worker, either costs only the worker. The parent
// must have neither threads nor an open GPU.
class Worker {
 public:
  using Send = std::function<void(const Json&)>;

  explicit Worker(const std::function<void(const Send&)>& work);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  // Ends the child, if it is still there.
  ~Worker();

  // The next message. Null once the child has gone, or has been silent for `patience`.
  Json receive(std::optional<std::chrono::seconds> patience);
  // Which of the two it was.
  [[nodiscard]] bool timed_out() const { return timed_out_; }

 private:
  int process_ = 0, pipe_ = 0;
  std::string received_;
  bool timed_out_ = false;
};

}  // namespace octile::bench
