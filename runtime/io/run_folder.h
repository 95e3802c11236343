#pragma once

#include <cstdint>
#include <filesystem>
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

// Of the subfolder for that step.
std::string checkpoint_name(std::int64_t step);
// Whether the folder is a checkpoint, or has one in it.
bool holds_checkpoint(const std::string& folder);
// The folder itself if it is a checkpoint, or else the newest checkpoint in it.
std::string find_checkpoint(const std::string& folder);
// That one, and then any older ones.
std::vector<std::string> list_checkpoints(const std::string& folder);

// Where one process writes a run. It keeps to that folder, even if the folder is renamed. If it
// is removed, the next save makes it again.
class RunFolder {
 public:
  // Creates the folder if need be. Rejects one with files that a run would replace, unless its
  // newest checkpoint, but for the `damaged`, is `resumed`, which is empty for a new run. The
  // weights, and the files that `linked` names, also show in the folder itself, as links into the
  // newest checkpoint.
  RunFolder(std::string path, const std::string& resumed, std::vector<std::string> linked = {},
            const std::vector<std::string>& damaged = {}, std::string_view weights = kWeightsFile);
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;
  // Removes the folder again if it was made here and is still empty.
  ~RunFolder();

  [[nodiscard]] std::string path() const;
  [[nodiscard]] std::string file(std::string_view name) const;

  // Publishes a new checkpoint, and then prunes. Returns its path.
  std::string publish(std::int64_t step, int keep, const FillFolder& fill);
  // Removes all but the newest `keep` of the checkpoints that come after the step `spared`.
  void prune(int keep, std::int64_t spared = -1);
  // What went wrong since the last call, without costing a checkpoint.
  std::vector<std::string> take_notices() { return std::exchange(notices_, {}); }

 private:
  void make_and_lock();
  [[nodiscard]] bool is_removed() const;
  void make_again();
  void require_unused() const;
  void continue_from(const std::string& resumed, const std::vector<std::string>& damaged);
  void remove_copies(const std::vector<std::filesystem::path>& checkpoints);
  void link(const std::string& checkpoint, const std::string& name) const;

  std::string path_;
  std::vector<std::string> linked_, notices_;
  std::set<std::string> unremovable_;
  bool created_ = false;
  Descriptor lock_;
};

}  // namespace octile::io
