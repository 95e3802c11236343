#include "octile/runtime/train/recovery.h"

#include <nlohmann/json.hpp>
#include <optional>

#include "octile/compiler/support/error.h"
#include "octile/runtime/io/checksums.h"
#include "octile/runtime/io/file.h"
#include "octile/runtime/io/run_folder.h"
#include "octile/runtime/models/weights.h"

namespace octile::train {
namespace {

std::optional<std::string> find_non_finite(const std::string& path) {
  const io::SafetensorsFile file(path);
  for (const io::StoredTensor& tensor : file.tensors()) {
    if (!is_float(tensor.element)) continue;
    if (!models::holds_only_finite(models::HostTensor::of(tensor))) return tensor.name;
  }
  return std::nullopt;
}

void require_finite(const std::string& checkpoint, std::string_view name) {
  const std::string path = io::file_in(checkpoint, name);
  if (const std::optional<std::string> tensor = find_non_finite(path)) {
    reject("'{}' is damaged: {} holds an infinity or a NaN", path, *tensor);
  }
}

Checkpoint open_verified(const std::string& folder) {
  Checkpoint checkpoint(folder);
  if (!io::verify_checksums(folder)) {
    require_finite(folder, kOptimizerFile);
    if (checkpoint.has_scaling()) require_finite(folder, models::kScalingFile);
  }
  require_finite(folder, models::weights_file(checkpoint.format()));
  return checkpoint;
}

// What a later Octile wrote is not damaged, and must not be set aside.
bool is_of_another_version(const std::string& checkpoint) {
  try {
    const io::Json record = io::read_json(io::file_in(checkpoint, io::kCheckpointFile));
    const io::Json version = record.contains("format_version") ? record["format_version"] : nullptr;
    return version.is_number() && version > io::kCheckpointVersion;
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace

bool has_finite_weights(const std::string& checkpoint, WeightsFormat format) {
  return !find_non_finite(io::file_in(checkpoint, models::weights_file(format)));
}

Checkpoint find_sound_checkpoint(const std::string& folder, std::vector<std::string>& damaged,
                                 std::vector<std::string>& notices) {
  std::vector<std::string> causes;
  for (const std::string& one : io::list_checkpoints(folder)) {
    try {
      Checkpoint sound = open_verified(one);
      for (const std::string& cause : causes) {
        notices.push_back(fmt::format("{}; going back to '{}'", cause, one));
      }
      return sound;
    } catch (const io::UnreadableFile&) {
      throw;  // it may be sound, and going back would lose its steps
    } catch (const InputError& error) {
      if (is_of_another_version(one)) throw;
      damaged.push_back(one);
      causes.emplace_back(error.what());
    }
  }
  if (damaged.front() == folder) reject("{}", causes.front());
  reject("{}; no older checkpoint is sound, so restore that file, or train with another --out",
         causes.front());
}

}  // namespace octile::train
