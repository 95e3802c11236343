#include "octile/runtime/io/new_folder.h"

#include <unistd.h>

#include <filesystem>

#include "octile/compiler/support/error.h"
#include "octile/runtime/io/file.h"

namespace octile::io {

namespace fs = std::filesystem;

NewFolder::NewFolder(const std::string& path) {
  std::error_code error;
  fs::path whole = fs::weakly_canonical(fs::absolute(path), error);
  require(!error, "cannot write to '{}': {}", path, error.message());
  if (!whole.has_filename()) whole = whole.parent_path();
  require(!exists(whole.string()) || (fs::is_directory(whole) && fs::is_empty(whole, error)),
          "'{}' already exists; move it, or choose another --out", path);

  fs::path above = whole.parent_path();
  while (!exists(above.string())) above = above.parent_path();
  require(fs::is_directory(above) && access(above.c_str(), W_OK) == 0,
          "cannot make '{}', since '{}' is not a folder that can be written to", path,
          above.string());
  path_ = whole;
}

void NewFolder::publish(const std::function<void(const std::string&)>& write) const {
  const std::string aside = fmt::format("{}.{}.partial", path_, getpid());
  try {
    fs::create_directories(aside);
    write(aside);
    sync_folder(aside);
    fs::rename(aside, path_);
  } catch (...) {
    std::error_code ignored;
    fs::remove_all(aside, ignored);
    throw;
  }
  sync_folder(fs::path(path_).parent_path());
}

}  // namespace octile::io
