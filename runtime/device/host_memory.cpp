#include "octile/runtime/device/host_memory.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <optional>
#include <string>

namespace octile {
namespace {

// The number that follows `label` at the start of a line, or with no label the file's first.
std::optional<std::size_t> read_number(const char* path, std::string_view label = {}) {
  std::ifstream file(path);
  for (std::string word; !label.empty() && file >> word && word != label;) {
    file.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  std::size_t number = 0;
  return file >> number ? std::optional(number) : std::nullopt;
}

void apply_cgroup(HostMemory& memory, const char* limit_file, const char* statistics_file,
                  std::string_view used_label) {
  const std::optional<std::size_t> limit = read_number(limit_file);
  if (!limit) return;
  // Cached files give way to allocations, so only anonymous memory counts as used.
  const std::size_t used = read_number(statistics_file, used_label).value_or(0);
  memory.total = std::min(memory.total, *limit);
  memory.available = std::min(memory.available, *limit - std::min(used, *limit));
}

}  // namespace

HostMemory host_memory() {
  HostMemory memory;
  memory.total = memory.available = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  if (const auto kibibytes = read_number("/proc/meminfo", "MemAvailable:")) {
    memory.available = *kibibytes * 1024;
  }
  apply_cgroup(memory, "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory.stat", "anon");
  apply_cgroup(memory, "/sys/fs/cgroup/memory/memory.limit_in_bytes",
               "/sys/fs/cgroup/memory/memory.stat", "total_rss");
  return memory;
}

}  // namespace octile
