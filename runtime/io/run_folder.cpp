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

// Marks a run that has no checkpoint yet, so that starting again may replace its metrics.
constexpr std::string_view kUnsaved = ".octile-unsaved";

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
  if (error) {
    const std::string message =
        fmt::format("cannot read the folder '{}': {}", folder, error.message());
    if (error == std::errc::no_such_file_or_directory || error == std::errc::not_a_directory)
      throw InputError(message);
    throw UnreadableFile(message);
  }
  std::ranges::sort(found);
  return found;
}

bool is_taken(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

}  // namespace

std::string checkpoint_name(std::int64_t step) {
  return fmt::format("{}{:0{}}", kStepPrefix, step, kStepDigits);
}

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

std::vector<std::string> list_checkpoints(const std::string& folder) {
  const std::vector<fs::path> checkpoints = checkpoints_in(folder);
  if (checkpoints.empty()) return {find_checkpoint(folder)};
  return {checkpoints.rbegin(), checkpoints.rend()};
}

RunFolder::RunFolder(std::string path, const std::string& resumed, std::vector<std::string> linked,
                     const std::vector<std::string>& damaged, std::string_view weights)
    : path_(std::move(path)), linked_(std::move(linked)) {
  linked_.emplace_back(weights);
  make_and_lock();
  if (!checkpoints_in(path_).empty()) {
    continue_from(resumed, damaged);
    return;
  }
  if (is_taken(file(kUnsaved))) fs::remove(file(kMetricsFile));
  require_unused();
  write_file(file(kUnsaved), "");
}

RunFolder::~RunFolder() {
  if (!exists(file_in(path_, kMetricsFile))) unlink(file_in(path_, kUnsaved).c_str());
  if (created_) rmdir(path_.c_str());
}

void RunFolder::make_and_lock() {
  std::error_code error;
  created_ = fs::create_directories(path_, error);
  require(!error, "cannot make the folder '{}': {}", path_, error.message());
  Descriptor folder(open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!folder || access(path_.c_str(), W_OK) != 0) {
    reject("cannot write to '{}': {}", path_, std::strerror(errno));
  }
  // A file system with no locks is no reason to stop.
  const bool busy = flock(folder.number(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  require(!busy, "another process is writing a run to '{}'", path_);
  lock_ = std::move(folder);
}

bool RunFolder::is_removed() const {
  const fs::path held = fmt::format("/proc/self/fd/{}", lock_.number());
  std::error_code error;
  return fs::exists(held, error) && !fs::equivalent(held, path_, error) &&
         !fs::equivalent(held, fs::read_symlink(held, error), error);
}

void RunFolder::make_again() {
  std::error_code error;
  require(!exists(path_) || fs::is_empty(path_, error),
          "the run's folder '{}' was removed, and another has taken its name", path_);
  make_and_lock();
  notices_.push_back(fmt::format(
      "the run's folder '{}' was removed, with its checkpoints and metrics; it is made again",
      path_));
}

std::string RunFolder::path() const {
  const fs::path held = fmt::format("/proc/self/fd/{}", lock_.number());
  std::error_code error;
  if (!fs::exists(held, error) || fs::equivalent(held, path_, error)) return path_;
  const fs::path now = fs::read_symlink(held, error);
  if (fs::equivalent(held, now, error)) return now;
  // Whatever has the name now is another run's. With none, the folder is made again.
  if (exists(path_))
    throw Error(
        fmt::format("the run's folder '{}' was removed, and another has taken its name", path_));
  return path_;
}

std::string RunFolder::file(std::string_view name) const { return file_in(path(), name); }

void RunFolder::continue_from(const std::string& resumed, const std::vector<std::string>& damaged) {
  const std::vector<fs::path> checkpoints = checkpoints_in(path_);
  std::error_code error;
  const auto own = std::ranges::find_if(
      checkpoints, [&](const fs::path& one) { return fs::equivalent(one, resumed, error); });
  const auto is_damaged = [&](const fs::path& one) {
    return std::ranges::any_of(
        damaged, [&](const std::string& known) { return fs::equivalent(one, known, error); });
  };
  require(own != checkpoints.end() && std::all_of(own + 1, checkpoints.end(), is_damaged),
          "'{0}' already holds a run; continue it with --resume {0}, or choose another --out",
          path_);
  remove_copies(checkpoints);
  // They may be of use to someone, but must not stand in the way of the steps to come.
  for (const fs::path& one : std::span(own + 1, checkpoints.end())) {
    const std::string name = file(fmt::format("damaged-{}", one.filename().string()));
    std::string aside = name;
    for (int number = 2; is_taken(aside); ++number) aside = fmt::format("{}.{}", name, number);
    fs::rename(one, aside);
  }
  for (const std::string& name : linked_) link(own->filename(), name);
}

// Copying a run can turn its links into files, which would go stale.
void RunFolder::remove_copies(const std::vector<fs::path>& checkpoints) {
  for (const std::string& name : linked_) {
    const fs::path copy = file(name);
    if (fs::is_symlink(copy) || !is_taken(copy)) continue;
    const auto has_the_same = [&](const fs::path& checkpoint) {
      std::error_code ignored;
      return fs::is_regular_file(checkpoint / name, ignored) &&
             MappedFile(copy).text() == MappedFile(checkpoint / name).text();
    };
    if (fs::is_regular_file(copy) && std::ranges::any_of(checkpoints, has_the_same)) {
      fs::remove(copy);
    } else {
      notices_.push_back(fmt::format(
          "'{}' is not the run's own, and will not follow its checkpoints", copy.string()));
    }
  }
}

std::string RunFolder::publish(std::int64_t step, int keep, const FillFolder& fill) {
  const std::string name = checkpoint_name(step);
  try {
    if (is_removed()) make_again();
    try {
      publish_folder(file(kAside), file(name), fill);
    } catch (const std::exception&) {
      if (!is_removed()) throw;
      make_again();
      publish_folder(file(kAside), file(name), fill);
    }
  } catch (const std::exception& error) {
    const bool has_none = is_removed() || is_taken(file(kUnsaved));
    throw Error(fmt::format("step {} was not saved{}: {}", step,
                            has_none ? "" : ", and earlier checkpoints are intact", error.what()));
  }
  for (const std::string& linked : linked_) link(name, linked);
  unlink(file(kUnsaved).c_str());
  sync_folder(path());
  prune(keep);
  return file(name);
}

void RunFolder::prune(int keep, std::int64_t spared) {
  const std::vector<fs::path> checkpoints = checkpoints_in(path());
  for (std::size_t i = 0; i + keep < checkpoints.size(); ++i) {
    const fs::path& old = checkpoints[i];
    if (spared >= 0 && old.filename() <= checkpoint_name(spared)) continue;
    std::error_code error;
    if (access(old.c_str(), W_OK) != 0) error.assign(errno, std::generic_category());
    if (!error) fs::rename(old, file(kAside), error);
    if (!error) fs::remove_all(file(kAside), error);
    if (!error) continue;
    std::error_code ignored;
    fs::rename(file(kAside), old, ignored);
    if (unremovable_.insert(old).second)
      notices_.push_back(fmt::format("cannot remove '{}': {}", old.string(), error.message()));
  }
}

void RunFolder::require_unused() const {
  std::vector<std::string_view> names = {kCheckpointFile, kMetricsFile, kReportFile};
  names.insert(names.begin() + 1, linked_.rbegin(), linked_.rend());
  for (const std::string_view name : names) {
    // A link to a checkpoint that has been removed holds nothing.
    std::error_code ignored;
    const fs::path target = fs::read_symlink(file(name), ignored).parent_path();
    require(!is_taken(file(name)) || is_step_name(target.native()),
            "'{}' already exists; move it, or choose another --out", file(name));
  }
}

// A convenience for other tools. Nothing here reads the link, so it may fail where there are none.
void RunFolder::link(const std::string& checkpoint, const std::string& name) const {
  const fs::path link = file(name);
  std::error_code error;
  if (is_taken(link) && !fs::is_symlink(link, error)) return;
  fs::remove_all(file(kAside), error);  // what a crash left
  fs::create_symlink(fs::path(checkpoint) / name, file(kAside), error);
  if (!error) fs::rename(file(kAside), link);
}

}  // namespace octile::io
