#include "octile/autotune/files.h"

#include <fmt/core.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>
#include <system_error>

namespace octile::autotune {

std::optional<std::string> read_whole_file(const std::string& path) {
  std::error_code error;
  if (std::filesystem::is_directory(path, error)) return std::nullopt;
  const std::ifstream file(path, std::ios::binary);
  if (!file) return std::nullopt;
  std::ostringstream contents;
  contents << file.rdbuf();
  return std::move(contents).str();
}

void publish_file(const std::string& path, std::string_view contents) {
  // Process ids repeat across containers that share a folder.
  std::random_device entropy;
  const std::string partial = fmt::format("{}.{:08x}{:08x}.partial", path, entropy(), entropy());
  std::FILE* file = std::fopen(partial.c_str(), "wbxe");
  if (file == nullptr) throw std::system_error(errno, std::generic_category());
  const bool written = std::fwrite(contents.data(), 1, contents.size(), file) == contents.size();
  const bool closed = std::fclose(file) == 0;
  if (written && closed && std::rename(partial.c_str(), path.c_str()) == 0) return;
  const int cause = errno;
  std::remove(partial.c_str());
  throw std::system_error(cause, std::generic_category());
}

}  // namespace octile::autotune
