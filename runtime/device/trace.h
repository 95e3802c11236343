#pragma once

#include <string_view>

namespace octile {

// Names the work that this thread launches while it lives, for Nsight. With no profiler attached,
// or no NVTX library installed, it does nothing.
class TraceRange {
 public:
  // ("blocks", 3) is shown as "blocks.3".
  explicit TraceRange(std::string_view name, int index = -1);
  TraceRange(const TraceRange&) = delete;
  TraceRange& operator=(const TraceRange&) = delete;
  ~TraceRange();

 private:
  int (*pop_)() = nullptr;
};

}  // namespace octile
