#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "octile/runtime/io/file.h"
#include "octile/runtime/io/new_folder.h"

// A run's folder holds a subfolder for each checkpoint, named after its step. A checkpoint is built
// aside and published by one rename, so every such subfolder is complete.
namespace octile::io {

inline constexpr std::string_view kCheckpointFile = "checkpoint.json";
inline constexpr std::string_view kWeightsFile = "model.safetensors";
inline constexpr std::string_view kMetricsFile = "metrics.jsonl";
inline constexpr std::string_view kReportFile = "report.html";

// Whether the folder is a checkpoint, or has one in it.
bool holds_checkpoint(const std::string& folder);
// The folder itself if it is a checkpoint, or else the newest checkpoint in it.
std::string find_checkpoint(const std::string& folder);

// The same for resuming: the newest that is not damaged. Says in `notices` which it passed over.
std::string find_sound_checkpoint(const std::string& folder, std::vector<std::string>& notices);

// Where one process writes a run. It keeps to that folder, even if the folder is renamed.
class RunFolder {
 public:
  // Creates the folder if need be. Rejects one with files that a run would replace, unless its
  // newest sound checkpoint is `resumed`, which is empty for a new run. The weights, and the files
  // that `linked` names, also show in the folder itself, as links into the newest checkpoint.
  RunFolder(std::string path, const std::string& resumed, std::vector<std::string> linked = {});
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;
  // Removes the folder again if it was made here and is still empty.
  ~RunFolder();

  [[nodiscard]] std::string path() const;
  [[nodiscard]] std::string file(std::string_view name) const;

  // Publishes a new folder, and then removes all but the newest `keep`
  // checkpoints. Returns its path.
  std::string publish(std::int64_t step, int keep, const FillFolder& fill);
  // What went wrong since the last call, without costing a checkpoint.
  std::vector<std::string> take_notices() { return std::exchange(notices_, {}); }

 private:
  void require_unused() const;
  void continue_from(const std::string& resumed);
  void link(const std::string& checkpoint, const std::string& name) const;
  void prune(int keep);

  std::string path_;
  std::vector<std::string> linked_, notices_;
  std::set<std::string> unremovable_;
  bool created_ = false;
  Descriptor lock_;
};

}  // namespace octile::io
