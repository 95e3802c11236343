#include "octile/runtime/io/id_widths.h"

#include <fmt/format.h>

#include <map>

namespace octile::io {

std::string describe_id_widths(const std::vector<std::shared_ptr<const TokenFile>>& files) {
  std::map<std::string_view, std::vector<std::string>> paths_by_encoding;
  for (const auto& file : files) {
    if (file->path().ends_with(".bin")) paths_by_encoding[file->encoding()].push_back(file->path());
  }
  std::string text;
  for (const auto& [encoding, paths] : paths_by_encoding) {
    text += fmt::format("{}'{}'{} as {}", text.empty() ? "reading " : ", and ", paths.front(),
                        paths.size() > 1 ? fmt::format(" with {} more", paths.size() - 1) : "",
                        encoding);
  }
  return text;
}

}  // namespace octile::io
