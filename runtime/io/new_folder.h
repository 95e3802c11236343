#pragma once

#include <functional>
#include <string>

namespace octile::io {

// A folder that is filled aside, and appears by one rename or not at all.
class NewFolder {
 public:
  // Rejects at once a path that holds anything, or that cannot be written to.
  explicit NewFolder(const std::string& path);

  // Has `write` fill the folder that it is given.
  void publish(const std::function<void(const std::string&)>& write) const;

 private:
  std::string path_;
};

}  // namespace octile::io
