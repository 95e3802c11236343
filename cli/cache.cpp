#include "octile/autotune/cache.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/output.h"
#include "cli/preparing.h"
#include "octile/autotune/winners.h"
#include "octile/compiler/support/error.h"
#include "octile/compiler/support/text.h"

namespace octile::cli {
namespace {

void print_entry(const autotune::CacheEntry& entry, bool json) {
  const autotune::CacheKey key = entry.key.value_or(autotune::CacheKey{"damaged", entry.file});
  if (!json) {
    return print_line(fmt::format("{:<8}{:<8}{:>10}  {}", key.kind, key.part("target"),
                                  format_bytes(entry.bytes), key.subject));
  }
  Json row = {
      {"kind", key.kind}, {"name", key.subject}, {"file", entry.file}, {"bytes", entry.bytes}};
  for (const auto& [name, value] : key.parts) row[name] = value;
  print_json(row);
}

// Returns how many entries are damaged.
std::size_t survey(const autotune::Cache& cache, bool list_sound, bool json) {
  std::vector<autotune::CacheEntry> entries = cache.entries();
  std::ranges::sort(entries, {}, [](const autotune::CacheEntry& entry) {
    return entry.key ? entry.key->kind + entry.key->subject + entry.file : entry.file;
  });
  std::size_t damaged = 0, bytes = 0;
  for (const autotune::CacheEntry& entry : entries) {
    if (list_sound || !entry.key) print_entry(entry, json);
    damaged += entry.key ? 0 : 1;
    bytes += entry.bytes;
  }
  const std::string& directory = cache.settings().directory;
  if (json) {
    print_json({{"cache_dir", directory},
                {"entries", entries.size()},
                {"bytes", bytes},
                {"damaged", damaged}});
  } else {
    print_line(fmt::format("{} entries ({} damaged), {}, in {}", entries.size(), damaged,
                           format_bytes(bytes), directory));
  }
  return damaged;
}

void clear(autotune::Cache& cache, bool json) {
  autotune::Cache::Usage removed = cache.clear();
  const std::string& directory = cache.settings().directory;
  removed.bytes += clear_prepared_data(directory);
  if (json) {
    return print_json(
        {{"cache_dir", directory}, {"removed", removed.files}, {"bytes", removed.bytes}});
  }
  print_line(fmt::format("removed {} entries, {}, from {}", removed.files,
                         format_bytes(removed.bytes), directory));
}

class Cache final : public Command {
 public:
  void declare(Flags& flags) override {
    flags.choice("action", {"list", "verify", "clear", "winners"}, action_,
                 "What to do (list); 'winners' prints the table that a release ships");
  }

  void run(const CommonFlags& common) override {
    autotune::Cache cache(autotune::Settings::from_environment().cache);
    require(!cache.settings().directory.empty(), "there is no cache; set OCTILE_CACHE_DIR or HOME");
    if (action_ == "clear") return clear(cache, common.json);
    if (action_ == "winners") {
      require(!common.json, "the table of winners has no JSON form");
      return fmt::print("{}", winners_table(cache));
    }
    const std::size_t damaged = survey(cache, action_ == "list", common.json);
    if (action_ == "verify" && damaged != 0) {
      throw Error(fmt::format("{} damaged; each is rebuilt when it is next needed", damaged));
    }
  }

 private:
  std::string action_ = "list";
};

}  // namespace

std::unique_ptr<Command> make_cache() { return std::make_unique<Cache>(); }

}  // namespace octile::cli
