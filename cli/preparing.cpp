#include "cli/preparing.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

#include "cli/python_worker.h"
#include "cli/scratch_folder.h"
#include "octile/autotune/digest.h"
#include "octile/autotune/settings.h"
#include "octile/compiler/support/error.h"
#include "octile/runtime/io/data_files.h"
#include "octile/runtime/io/new_folder.h"
#include "octile/runtime/io/prepared_data.h"
#include "octile/runtime/io/stored_path.h"

namespace octile::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kCacheFolder = "prepared-data";
// Raise this when python/octile/_data gives other tokens for the same records.
constexpr int kRevision = 2;

// `datasets` keeps these beside the records: their description, and what its `map` has made of
// them.
bool is_metadata(const fs::path& file) {
  static const std::set<fs::path> kNames = {"dataset_dict.json", "dataset_info.json",
                                            "dataset_infos.json", "state.json"};
  const bool is_cache = file.stem().native().starts_with("cache-") && file.extension() == ".arrow";
  return is_cache || kNames.contains(file.filename());
}

// Whether a part of the path begins with the split's name, as in test.csv or test/0000.parquet.
bool is_of_split(const fs::path& file, std::string_view split) {
  return std::ranges::any_of(file, [&](const fs::path& part) {
    const std::string& name = part.native();
    return name.substr(0, name.find_first_of("-_.")) == split;
  });
}

void require_one_split(const std::vector<std::string>& files, const std::string& folder) {
  const auto find = [&](std::string_view split) {
    return std::ranges::find_if(files, [&](const fs::path& file) {
      return is_of_split(file.lexically_relative(folder), split);
    });
  };
  if (find("train") == files.end()) return;
  for (const char* split : {"test", "validation", "valid", "val", "dev", "eval"}) {
    if (find(split) == files.end()) continue;
    reject("'{}' holds both '{}' and '{}'; name the files of one split", folder, *find("train"),
           *find(split));
  }
}

std::vector<std::string> files_in(const std::string& folder) {
  std::vector<std::string> files;
  for (fs::recursive_directory_iterator entry(folder), end; entry != end; ++entry) {
    if (entry->path().filename().native().starts_with('.')) {
      entry.disable_recursion_pending();
    } else if (!entry->is_directory() && io::is_named_as_records(entry->path()) &&
               !is_metadata(entry->path())) {
      files.push_back(entry->path());
    }
  }
  require(!files.empty(),
          "'{}' is a folder with no JSON, CSV, Parquet or Arrow files; name the files to read",
          folder);
  std::ranges::sort(files);
  require_one_split(files, folder);
  return files;
}

std::vector<std::string> files_of(const std::vector<std::string>& paths) {
  std::vector<std::string> files;
  for (const std::string& path : paths) {
    require(!io::is_prepared(path), "'{}' is prepared already", path);
    std::ranges::move(fs::is_directory(path) ? files_in(path) : std::vector{path},
                      std::back_inserter(files));
  }
  for (const std::string& file : files) {
    require(fs::is_regular_file(file), "there is no file '{}'", file);
  }
  return files;
}

// A tokenizer counts as it is saved, so that a resumed run finds the data of its first start.
std::string cache_key(const std::vector<std::string>& paths, const io::ExampleEncoding& encoding) {
  std::string key = fmt::format("{} {} {}\n", kRevision, fmt::join(encoding.end_tokens, ","),
                                encoding.end_token().value_or(-1));
  for (const std::string& file : files_of(paths)) {
    key += fmt::format(
        "{} {} {}\n", fs::canonical(file).string(), fs::file_size(file),
        static_cast<std::int64_t>(fs::last_write_time(file).time_since_epoch().count()));
  }
  const ScratchFolder saved;
  encoding.tokenizer->save(saved.path());
  for (const std::string& name : encoding.tokenizer->file_names()) {
    if (name == "generation_config.json") continue;
    key += autotune::digest(io::MappedFile(io::file_in(saved.path(), name)).text());
  }
  return autotune::digest(key);
}

// Data that lacks some records does not serve where those must be refused.
bool serves(const std::string& folder, const io::ExampleEncoding& encoding) {
  if (!io::is_prepared(folder) || !io::has_its_checksum(folder)) return false;
  return encoding.bad_records != io::BadRecords::refuse ||
         io::read_json(io::file_in(folder, io::kPreparedFile))["skipped"] == 0;
}

}  // namespace

Json prepare_into(const std::string& folder, const std::vector<std::string>& paths,
                  const io::ExampleEncoding& encoding, const std::string& text_encoding) {
  std::vector<std::string> files = files_of(paths);
  for (std::string& file : files) file = io::to_stored_path(file);
  const ScratchFolder tokenizer;
  encoding.tokenizer->save(tokenizer.path());
  const std::optional<std::int32_t> end = encoding.end_token();
  const Json summary =
      PythonWorker(fmt::format("reading '{}'", paths.front()))
          .call("prepare", {{"files", files},
                            {"out", io::to_stored_path(folder)},
                            {"tokenizer", tokenizer.path()},
                            {"end_token", end ? Json(*end) : Json()},
                            {"end_tokens", encoding.end_tokens},
                            {"encoding", text_encoding},
                            {"skips", encoding.bad_records != io::BadRecords::refuse}});
  io::write_prepared_summary(folder, summary, *encoding.tokenizer);
  return summary;
}

std::string prepare_cached(const std::vector<std::string>& paths,
                           const io::ExampleEncoding& encoding) {
  const autotune::CacheSettings cache = autotune::Settings::from_environment().cache;
  const auto require_cache = [&](bool holds, std::string_view cause) {
    require(holds,
            "'{}' must be prepared, and the cache {}; set OCTILE_CACHE_DIR, or give what "
            "'octile prepare' writes",
            paths.front(), cause);
  };
  require_cache(!cache.directory.empty(), "has no folder");
  const std::string root = io::file_in(cache.directory, kCacheFolder);
  std::string folder = io::file_in(root, cache_key(paths, encoding));
  if (serves(folder, encoding)) return folder;
  require_cache(!cache.frozen, "is frozen");

  // One of the ranks does the work, and the others wait for it.
  std::error_code ignored;
  fs::create_directories(root, ignored);
  const io::Descriptor lock(open((folder + ".lock").c_str(), O_CREAT | O_RDWR | O_CLOEXEC, 0666));
  require_cache(lock && flock(lock.number(), LOCK_EX) == 0,
                fmt::format("in '{}' cannot be written to", cache.directory));
  if (serves(folder, encoding)) return folder;
  io::publish_folder(folder + ".partial", folder, [&](const std::string& aside) {
    prepare_into(aside, paths, encoding);
    fs::remove_all(folder);  // a damaged one
  });
  return folder;
}

std::uintmax_t clear_prepared_data(const std::string& cache_directory) {
  const std::string root = io::file_in(cache_directory, kCacheFolder);
  if (!io::exists(root)) return 0;
  std::uintmax_t bytes = 0;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(root)) {
    if (entry.is_regular_file()) bytes += entry.file_size();
  }
  fs::remove_all(root);
  return bytes;
}

}  // namespace octile::cli
