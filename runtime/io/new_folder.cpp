#include "octile/runtime/io/new_folder.h"

#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "octile/compiler/support/error.h"
#include "octile/runtime/io/file.h"

namespace octile::io {
namespace {

namespace fs = std::filesystem;

bool is_mount_point(const fs::path& folder) {
  struct stat own{}, above{};
  return stat(folder.c_str(), &own) == 0 && stat(folder.parent_path().c_str(), &above) == 0 &&
         own.st_dev != above.st_dev;
}

}  // namespace

void publish_folder(const std::string& aside, const std::string& path, const FillFolder& fill) {
  try {
    fs::remove_all(aside);
    fs::create_directories(aside);
    fill(aside);
    sync_folder(aside);
    fs::rename(aside, path);
  } catch (...) {
    std::error_code ignored;
    fs::remove_all(aside, ignored);
    throw;
  }
}

NewFolder::NewFolder(const std::string& path) {
  std::error_code error;
  fs::path whole = fs::weakly_canonical(fs::absolute(path), error);
  require(!error, "cannot write to '{}': {}", path, error.message());
  if (!whole.has_filename()) whole = whole.parent_path();
  require(!exists(whole.string()) || (fs::is_directory(whole) && fs::is_empty(whole, error)),
          "'{}' already exists; move it, or choose another --out", path);
  require(!is_mount_point(whole), "'{}' is a mount point; choose a folder inside it", path);

  fs::path above = whole.parent_path();
  while (!exists(above.string())) above = above.parent_path();
  require(fs::is_directory(above) && access(above.c_str(), W_OK) == 0,
          "cannot make '{}', since '{}' is not a folder that can be written to", path,
          above.string());
  path_ = whole;
}

void NewFolder::publish(const FillFolder& fill) const {
  publish_folder(fmt::format("{}.{}.partial", path_, getpid()), path_, fill);
  sync_folder(fs::path(path_).parent_path());
}

}  // namespace octile::io
