#pragma once

#include <cstdint>
#include <string>

namespace octile::autotune {

struct CacheSettings {
  std::string directory;  // empty keeps nothing on disk
  std::uint64_t limit_bytes = std::uint64_t{1} << 30;
  bool frozen = false;  // write nothing, and fail rather than compile
};

// Which tuning results may overrule an op's own first choice.
enum class Winners : std::uint8_t { all, cached, none };

struct Settings {
  CacheSettings cache;
  Winners winners = Winners::all;
  bool tune_on_first_use = false;
  bool deterministic = false;  // ops add in a fixed order on a GPU too, which is slower
  std::string record_file;     // where to list each problem that the process meets

  // Reads the OCTILE_ variables that docs/tuning.md lists.
  static Settings from_environment();
};

// A variable that holds 0 or 1.
bool environment_switch(const char* name, bool otherwise);

}  // namespace octile::autotune
