#pragma once

#include <sys/stat.h>

#include <atomic>
#include <chrono>
#include <functional>
#include <string>

#include "octile/runtime/io/file.h"

namespace octile::io {

// Guards the reads of a file that stays mapped for long, and that another program may write to. A
// file that is only renamed, replaced or removed is still the one that was opened.
class FileWatch {
 public:
  explicit FileWatch(const MappedFile& file);

  // Runs `work`, which reads the file on this thread. Rejects a file that has been cut short, where
  // a plain read would raise SIGBUS. Any other change gets one notice.
  void read(const std::function<void()>& work) const;

 private:
  using Clock = std::chrono::steady_clock;

  void look_for_changes() const;

  const MappedFile& file_;
  std::string absolute_path_;
  struct stat opened_{};
  mutable std::atomic<Clock::time_point> next_look_;
  mutable std::atomic<bool> is_cut_short_ = false, has_changed_ = false;
};

}  // namespace octile::io
