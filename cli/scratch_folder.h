#pragma once

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <string>

#include "octile/compiler/support/error.h"

namespace octile::cli {

// A new temporary folder, removed when this goes.
class ScratchFolder {
 public:
  ScratchFolder() : path_(std::filesystem::temp_directory_path() / "octile-XXXXXX") {
    if (mkdtemp(path_.data()) != nullptr) return;
    throw Error(fmt::format("cannot make '{}': {}", path_, std::strerror(errno)));
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  std::string path_;
};

}  // namespace octile::cli
