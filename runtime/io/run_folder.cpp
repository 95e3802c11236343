#include "octile/runtime/io/run_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <vector>

#include "octile/compiler/support/error.h"

namespace octile::io {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kStepPrefix = "step-";
constexpr std::size_t kStepDigits = 10;
// Where a checkpoint is while it is written or removed. The next save clears what a crash left.
constexpr std::string_view kAside = ".octile-partial";

bool is_step_name(std::string_view name) {
  return name.starts_with(kStepPrefix) && name.size() == kStepPrefix.size() + kStepDigits &&
         name.find_first_not_of("0123456789", kStepPrefix.size()) == std::string_view::npos;
}

// Oldest first.
std::vector<fs::path> checkpoints_in(const std::string& folder) {
  std::error_code error;
  std::vector<fs::path> found;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    if (is_step_name(entry.path().filename().string())) found.push_back(entry.path());
  }
  require(!error, "cannot read the folder '{}': {}", folder, error.message());
  std::ranges::sort(found);
  return found;
}

bool is_taken(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

}  // namespace

bool holds_checkpoint(const std::string& folder) {
  return !checkpoints_in(folder).empty() || is_taken(fs::path(folder) / kCheckpointFile);
}

std::string find_checkpoint(const std::string& folder) {
  const std::vector<fs::path> checkpoints = checkpoints_in(folder);
  if (!checkpoints.empty()) return checkpoints.back();
  require(is_taken(fs::path(folder) / kCheckpointFile),
          "'{}' holds no checkpoint; give a folder that 'octile train --out' wrote", folder);
  return folder;
}

RunFolder::RunFolder(std::string path, const std::string& resumed, std::vector<std::string> linked)
    : path_(std::move(path)), linked_(std::move(linked)) {
  linked_.emplace_back(kWeightsFile);
  std::error_code error;
  created_ = fs::create_directories(path_, error);
  require(!error, "cannot make the folder '{}': {}", path_, error.message());
  lock_ = Descriptor(open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!lock_ || access(path_.c_str(), W_OK) != 0) {
    reject("cannot write to '{}': {}", path_, std::strerror(errno));
  }
  // A file system with no locks is no reason to stop.
  const bool busy = flock(lock_.number(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  require(!busy, "another process is writing a run to '{}'", path_);

  const std::vector<fs::path> checkpoints = checkpoints_in(path_);
  if (checkpoints.empty()) {
    require_unused();
  } else {
    require(fs::equivalent(checkpoints.back(), resumed, error),
            "'{0}' already holds a run; continue it with --resume {0}, or choose another --out",
            path_);
  }
}

RunFolder::~RunFolder() {
  if (created_) rmdir(path_.c_str());
}

std::string RunFolder::file(std::string_view name) const { return file_in(path_, name); }

std::string RunFolder::publish(std::int64_t step, int keep, const FillFolder& fill) {
  const std::string aside = file(kAside);
  const std::string name = fmt::format("{}{:0{}}", kStepPrefix, step, kStepDigits);
  try {
    publish_folder(aside, file(name), fill);
  } catch (const std::exception& error) {
    throw Error(fmt::format("step {} was not saved, and earlier checkpoints are intact: {}", step,
                            error.what()));
  }
  for (const std::string& linked : linked_) link(name, linked);
  sync_folder(path_);

  const std::vector<fs::path> checkpoints = checkpoints_in(path_);
  for (std::size_t i = 0; i + keep < checkpoints.size(); ++i) {
    fs::rename(checkpoints[i], aside);
    fs::remove_all(aside);
  }
  return file(name);
}

void RunFolder::require_unused() const {
  std::vector<std::string_view> names = {kCheckpointFile, kMetricsFile, kReportFile};
  names.insert(names.begin() + 1, linked_.rbegin(), linked_.rend());
  for (const std::string_view name : names) {
    require(!is_taken(file(name)), "'{}' already exists; move it, or choose another --out",
            file(name));
  }
}

// A convenience for other tools. Nothing here reads the link, so it may fail where there are none.
void RunFolder::link(const std::string& checkpoint, const std::string& name) const {
  const fs::path link = file(name);
  std::error_code error;
  if (is_taken(link) && !fs::is_symlink(link, error)) return;
  fs::create_symlink(fs::path(checkpoint) / name, file(kAside), error);
  if (!error) fs::rename(file(kAside), link);
}

}  // namespace octile::io
