#include "octile/autotune/settings.h"

#include <cstdlib>

#include "octile/compiler/support/text.h"

namespace octile::autotune {
namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::string cache_directory() {
  if (std::string chosen = variable("OCTILE_CACHE_DIR"); !chosen.empty()) return chosen;
  // The XDG specification has relative paths ignored.
  if (const std::string xdg = variable("XDG_CACHE_HOME"); xdg.starts_with('/')) {
    return xdg + "/octile";
  }
  const std::string home = variable("HOME");
  return home.empty() ? "" : home + "/.cache/octile";
}

}  // namespace

bool environment_switch(const char* name, bool otherwise) {
  const std::string value = variable(name);
  return value.empty() ? otherwise : index_of_choice(name, value, {"0", "1"}) == 1;
}

Settings Settings::from_environment() {
  Settings settings;
  settings.cache.directory = cache_directory();
  settings.cache.frozen = environment_switch("OCTILE_CACHE_FROZEN", false);
  if (const std::string limit = variable("OCTILE_CACHE_LIMIT_MIB"); !limit.empty()) {
    settings.cache.limit_bytes = parse_integer("OCTILE_CACHE_LIMIT_MIB", limit, 1, 1 << 30) << 20;
  }
  if (const std::string winners = variable("OCTILE_WINNERS"); !winners.empty()) {
    settings.winners =
        static_cast<Winners>(index_of_choice("OCTILE_WINNERS", winners, {"all", "cached", "none"}));
  }
  settings.tune_on_first_use = environment_switch("OCTILE_AUTOTUNE", false);
  settings.record_file = variable("OCTILE_RECORD");
  return settings;
}

}  // namespace octile::autotune
