#include "octile/runtime/io/json_lines.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "octile/compiler/support/error.h"
#include "octile/runtime/io/json_text.h"

namespace octile::io {

std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
  text.remove_prefix(line.size());
  text.remove_prefix(std::min<std::size_t>(text.starts_with("\r\n") ? 2 : 1, text.size()));
  return line;
}

void for_each_json_line(const std::string& path,
                        const std::function<void(nlohmann::json, const std::string&)>& visit) {
  constexpr std::size_t kMostBytes = 1 << 30;
  const std::string text = read_json_text(path, kMostBytes);
  std::string_view rest = text;
  for (std::size_t number = 1; !rest.empty(); ++number) {
    const std::string_view line = take_line(rest);
    if (line.find_first_not_of(" \t") == std::string_view::npos) continue;
    const std::string place = fmt::format("{}:{}", path, number);
    require_json_size(line.size(), kSmallJsonBytes, place);
    require(line.find_first_not_of("[{ \t") != std::string_view::npos,
            "'{}' starts a value of several lines; give JSON Lines, with one object on each",
            place);
    visit(parse_json_as<nlohmann::json>(line, place), place);
  }
}

}  // namespace octile::io
