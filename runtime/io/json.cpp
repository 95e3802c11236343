#include "octile/runtime/io/json.h"

#include <fmt/core.h>

#include <charconv>
#include <nlohmann/json.hpp>

#include "octile/autotune/json_text.h"

namespace octile::io {

Json parse_json(std::string_view text, const std::string& source) {
  autotune::require_json_size(text.size(), autotune::kSmallJsonBytes, source);
  return autotune::parse_json<Json>(text, source);
}

Json read_json(const std::string& path) {
  return parse_json(autotune::read_json_text(path, autotune::kSmallJsonBytes), path);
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
