#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace octile::autotune {

// All of a file or a pipe, or its first `most` bytes. Nothing, and errno says why, if it cannot be
// read.
std::optional<std::string> read_file(const std::string& path, std::size_t most = std::string::npos);

// Writes "<path>.<random>.partial" and renames it, so that a reader sees the old contents or the
// new. Throws std::system_error, and leaves nothing behind, if it cannot.
void publish_file(const std::string& path, std::string_view contents);

}  // namespace octile::autotune
