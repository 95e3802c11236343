#include "octile/runtime/io/json.h"

#include <charconv>
#include <nlohmann/json.hpp>

#include "octile/autotune/json_text.h"
#include "octile/compiler/support/error.h"
#include "octile/runtime/io/file.h"

namespace octile::io {
namespace {

constexpr std::size_t kMaxFileBytes = 16 << 20;

// Drops the library's "[json.exception.parse_error.101] ".
std::string_view reason(const Json::exception& error) {
  const std::string_view message = error.what();
  return message.substr(message.find(' ') + 1, 240);
}

}  // namespace

Json parse_json(std::string_view text, const std::string& source) {
  autotune::require_json_limits(text, source);
  try {
    return Json::parse(text, nullptr, /*allow_exceptions=*/true, /*ignore_comments=*/true);
  } catch (const Json::exception& error) {
    reject("'{}' is not valid JSON: {}", source, reason(error));
  }
}

Json read_json(const std::string& path) {
  const MappedFile file(path);
  require(!file.text().empty(), "'{}' is empty", path);
  autotune::require_json_size(file.text().size(), kMaxFileBytes, path);
  const auto converted = autotune::utf8_from_wide_json(file.text(), path);
  return parse_json(converted ? *converted : file.text(), path);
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
