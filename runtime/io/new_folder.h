#pragma once

#include <functional>
#include <string>

namespace octile::io {

using FillFolder = std::function<void(const std::string& folder)>;

// Fills the folder `aside`, in place of any that a crash left, and renames it to `path`. A failure
// leaves neither.
void publish_folder(const std::string& aside, const std::string& path, const FillFolder& fill);

// A folder that appears whole or not at all, and replaces nothing.
class NewFolder {
 public:
  // Rejects at once a path that holds anything, or that cannot be written to.
  explicit NewFolder(const std::string& path);

  void publish(const FillFolder& fill) const;

 private:
  std::string path_;
};

}  // namespace octile::io
