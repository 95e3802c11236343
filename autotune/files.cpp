#include "octile/autotune/files.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <fstream>
#include <random>
#include <system_error>

namespace octile::autotune {

std::optional<std::string> read_file(const std::string& path, std::size_t most) {
  std::ifstream file(path, std::ios::binary);
  std::string contents;
  for (std::array<char, 1 << 16> chunk{}; file && contents.size() < most;) {
    file.read(chunk.data(), std::min(chunk.size(), most - contents.size()));
    contents.append(chunk.data(), file.gcount());
  }
  if (!file.is_open() || file.bad()) return std::nullopt;
  return contents;
}

void publish_file(const std::string& path, std::string_view contents) {
  // Process ids repeat across containers that share a folder.
  std::random_device entropy;
  const std::string partial = fmt::format("{}.{:08x}{:08x}.partial", path, entropy(), entropy());
  const auto failure = [&](int cause) {
    return std::system_error(cause, std::generic_category(),
                             fmt::format("cannot write '{}'", path));
  };
  std::FILE* file = std::fopen(partial.c_str(), "wbxe");
  if (file == nullptr) throw failure(errno);
  const bool written = std::fwrite(contents.data(), 1, contents.size(), file) == contents.size();
  const bool closed = std::fclose(file) == 0;
  if (written && closed && std::rename(partial.c_str(), path.c_str()) == 0) return;
  const int cause = errno;
  std::remove(partial.c_str());
  throw failure(cause);
}

}  // namespace octile::autotune
