#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "octile/autotune/settings.h"

namespace octile::autotune {

// Everything that an entry's contents depend on. It holds no path, so a cache may be moved.
struct CacheKey {
  struct Part {
    std::string name, value;  // neither holds a newline
    bool operator==(const Part&) const = default;
  };

  std::string kind;     // "ptx", "cubin" or "timings"
  std::string subject;  // the kernel or problem, for people
  std::vector<Part> parts;

  [[nodiscard]] std::string part(std::string_view name) const;
  bool operator==(const CacheKey&) const = default;
};

struct CacheEntry {
  std::string file;
  std::uint64_t bytes = 0;
  std::optional<CacheKey> key;  // none if the entry is damaged
};

// A folder of checksummed files, one for each key, which any number of threads and processes may
// share. Trouble with the disk costs one warning, and never fails the job.
class Cache {
 public:
  explicit Cache(CacheSettings settings) : settings_(std::move(settings)) {}

  [[nodiscard]] const CacheSettings& settings() const { return settings_; }

  // A damaged entry counts as a miss.
  [[nodiscard]] std::optional<std::string> find(const CacheKey& key) const;
  // Publishes the entry atomically, and evicts the least recently used ones beyond the limit.
  void store(const CacheKey& key, std::string_view contents);
  // Says how `key` differs from the nearest entry.
  [[nodiscard]] std::string explain_miss(const CacheKey& key) const;

  // Reads and checks every entry.
  [[nodiscard]] std::vector<CacheEntry> entries() const;

  struct Usage {
    std::uint64_t files = 0, bytes = 0;
  };
  [[nodiscard]] Usage usage() const;
  // Removes the files that Octile wrote, and no others. Returns what they took.
  Usage clear();

 private:
  [[nodiscard]] std::string path_of(const CacheKey& key) const;
  void evict_if_due(std::uint64_t written);

  CacheSettings settings_;
  std::atomic<bool> warned_ = false;
  std::mutex eviction_mutex_;
  std::uint64_t headroom_ = 0;  // what may still be written before the folder is measured again
};

}  // namespace octile::autotune
