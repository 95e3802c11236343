#include "octile/runtime/io/json.h"

#include <fmt/core.h>

#include <charconv>
#include <nlohmann/json.hpp>

#include "octile/runtime/io/json_text.h"

namespace octile::io {

Json parse_json(std::string_view text, const std::string& source) {
  require_json_size(text.size(), kSmallJsonBytes, source);
  return parse_json_as<Json>(text, source);
}

Json read_json(const std::string& path) {
  return parse_json(read_json_text(path, kSmallJsonBytes), path);
}

double shortest(float value) {
  const std::string digits = fmt::format("{}", value);
  double wide = value;
  std::from_chars(digits.data(), digits.data() + digits.size(), wide);
  return static_cast<float>(wide) == value ? wide : value;
}

std::string to_text(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace octile::io
