#include "octile/runtime/io/checksums.h"

#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>

#include "octile/autotune/digest.h"
#include "octile/compiler/support/error.h"
#include "octile/compiler/support/notice.h"
#include "octile/runtime/io/json_view.h"
#include "octile/runtime/io/run_folder.h"
#include "octile/runtime/io/safetensors.h"

namespace octile::io {
namespace {

std::string checksum_of_record(Json record) {
  record.erase(kChecksumsKey);
  return autotune::digest(to_text(record));
}

[[noreturn]] void reject_tensors(const std::string& path) {
  // Opening it names the cause, if that is in the file's structure.
  const SafetensorsFile opened(path);
  reject("'{}' is damaged: it does not have the checksum in its {}", path, kCheckpointFile);
}

// Users edit settings and templates through the run's links, so a change alone is no damage.
void note_edit(const std::string& path) {
  require(!MappedFile(path).text().empty(), "'{}' is damaged: it is empty", path);
  if (path.ends_with(".json")) std::ignore = read_json(path);
  print_notice(fmt::format("'{}' has changed since the run saved it", path));
}

}  // namespace

std::string checksum_of_file(const std::string& path) {
  return autotune::digest(MappedFile(path).text());
}

void add_checksums(Json& record, const std::string& checkpoint) {
  std::map<std::string, std::string> sums = {
      {std::string(kCheckpointFile), checksum_of_record(record)}};
  for (const auto& entry : std::filesystem::directory_iterator(checkpoint)) {
    sums[entry.path().filename()] = checksum_of_file(entry.path());
  }
  record[kChecksumsKey] = sums;
}

bool verify_checksums(const std::string& checkpoint, std::string_view file) {
  const std::string record_path = file_in(checkpoint, kCheckpointFile);
  const Json record = read_json(record_path);
  const JsonView sums = JsonView(record, record_path)[kChecksumsKey];
  if (sums.is_null()) return false;
  for (const std::string& name : sums.keys()) {
    if (!file.empty() && name != file) continue;
    require(name.find('/') == std::string::npos, "'{}' names a file in another folder",
            record_path);
    const std::string path = file_in(checkpoint, name);
    if (name == kCheckpointFile) {
      require(
          checksum_of_record(record) == sums[name].text(),
          "'{}' is damaged: it does not have its own checksum; if you edited it, remove its \"{}\"",
          path, kChecksumsKey);
    } else if (checksum_of_file(path) != sums[name].text()) {
      if (name.ends_with(".safetensors")) reject_tensors(path);
      note_edit(path);
    }
  }
  return true;
}

}  // namespace octile::io
