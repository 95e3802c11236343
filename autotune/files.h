#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace octile::autotune {

// Nothing if the file cannot be read.
std::optional<std::string> read_whole_file(const std::string& path);

// Writes "<path>.<random>.partial" and renames it, so that a reader sees the old contents or the
// new. Throws std::system_error, and leaves nothing behind, if it cannot.
void publish_file(const std::string& path, std::string_view contents);

}  // namespace octile::autotune
