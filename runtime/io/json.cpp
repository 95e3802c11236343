#include "octile/runtime/io/json.h"

#include <iconv.h>

#include <charconv>
#include <nlohmann/json.hpp>
#include <set>
#include <vector>

#include "octile/compiler/support/error.h"
#include "octile/compiler/support/text.h"
#include "octile/runtime/io/file.h"

namespace octile::io {
namespace {

constexpr int kMaxDepth = 32;
constexpr std::size_t kMaxFileBytes = 16 << 20;

// JSON starts with an ASCII character, so UTF-16 with no mark has a zero among its first two bytes.
const char* wide_encoding(std::string_view text) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) return "UTF-16";
  if (text.size() < 2 || (text[0] == 0) == (text[1] == 0)) return nullptr;
  return text[0] == 0 ? "UTF-16BE" : "UTF-16LE";
}

std::string to_utf8(std::string text, const char* encoding, const std::string& path) {
  std::string converted(2 * text.size(), '\0');
  char* from = text.data();
  char* to = converted.data();
  std::size_t unread = text.size();
  std::size_t room = converted.size();
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (converter != reinterpret_cast<iconv_t>(-1)) {
    iconv(converter, &from, &unread, &to, &room);
    iconv_close(converter);
  }
  require(unread == 0, "'{}' starts as {} but is not; save it as UTF-8", path, encoding);
  converted.resize(converted.size() - room);
  return converted;
}

// Drops the library's "[json.exception.parse_error.101] ".
std::string_view reason(const Json::exception& error) {
  const std::string_view message = error.what();
  return message.substr(message.find(' ') + 1, 240);
}

}  // namespace

Json parse_json(std::string_view text, const std::string& source) {
  std::vector<std::set<std::string>> keys;  // of each open object
  const auto check = [&](int depth, Json::parse_event_t event, const Json& parsed) {
    require(depth <= kMaxDepth, "'{}' nests more than {} deep", source, kMaxDepth);
    if (event == Json::parse_event_t::object_start) keys.emplace_back();
    if (event == Json::parse_event_t::object_end) keys.pop_back();
    if (event == Json::parse_event_t::key) {
      const auto& key = parsed.get_ref<const std::string&>();
      require(keys.back().insert(key).second, "'{}' gives the key '{}' twice", source, key);
    }
    return true;
  };
  try {
    return Json::parse(text, check, /*allow_exceptions=*/true, /*ignore_comments=*/true);
  } catch (const Json::exception& error) {
    reject("'{}' is not valid JSON: {}", source, reason(error));
  }
}

Json read_json(const std::string& path) {
  const MappedFile file(path);
  require(!file.text().empty(), "'{}' is empty", path);
  require(file.text().size() <= kMaxFileBytes, "'{}' holds {}, and a JSON file may hold {}", path,
          format_bytes(file.text().size()), format_bytes(kMaxFileBytes));
  const char* encoding = wide_encoding(file.text());
  if (encoding == nullptr) return parse_json(file.text(), path);
  return parse_json(to_utf8(std::string(file.text()), encoding, path), path);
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
