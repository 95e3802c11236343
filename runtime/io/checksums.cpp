#include "octile/runtime/io/checksums.h"

#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>

#include "octile/autotune/digest.h"
#include "octile/compiler/support/error.h"
#include "octile/runtime/io/json_view.h"
#include "octile/runtime/io/run_folder.h"
#include "octile/runtime/io/safetensors.h"

namespace octile::io {
namespace {

constexpr int kChecksummedVersion = 1;

std::string checksum_of(const std::string& path) {
  return autotune::digest(MappedFile(path).text());
}

}  // namespace

Json checksums_of(const std::string& checkpoint) {
  std::map<std::string, std::string> sums;
  for (const auto& entry : std::filesystem::directory_iterator(checkpoint)) {
    const std::filesystem::path& path = entry.path();
    if (path.extension() == ".safetensors") sums[path.filename()] = checksum_of(path);
  }
  return sums;
}

std::optional<std::string> find_damage(const std::string& checkpoint, std::string_view file) {
  try {
    const std::string record_path = file_in(checkpoint, kCheckpointFile);
    const JsonView record(read_json(record_path), record_path);
    const JsonView sums = record[kChecksumsKey];
    // Another version's checksums may mean something else, and its reader refuses it by name.
    if (sums.is_null() || record["format_version"].to_json() != kChecksummedVersion) return {};
    for (const std::string& name : sums.keys()) {
      if (!file.empty() && name != file) continue;
      const std::string path = file_in(checkpoint, name);
      require(name.find('/') == std::string::npos, "'{}' names a file in another folder",
              record_path);
      if (checksum_of(path) == sums[name].text()) continue;
      // Opening it names the cause, if that is in the file's structure.
      const SafetensorsFile opened(path);
      reject("'{}' is damaged: it does not have the checksum in its {}", path, kCheckpointFile);
    }
    return {};
  } catch (const InputError& error) {
    return error.what();
  }
}

}  // namespace octile::io
