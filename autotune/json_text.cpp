#include "octile/autotune/json_text.h"

#include <iconv.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>
#include <vector>

#include "octile/autotune/files.h"
#include "octile/compiler/support/error.h"
#include "octile/compiler/support/text.h"

namespace octile::autotune {
namespace {

// JSON starts with an ASCII character, so UTF-16 with no mark has a zero among its first two bytes.
const char* wide_encoding(std::string_view text) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) return "UTF-16";
  if (text.size() < 2 || (text[0] == 0) == (text[1] == 0)) return nullptr;
  return text[0] == 0 ? "UTF-16BE" : "UTF-16LE";
}

std::string as_utf8(std::string text, const std::string& source) {
  const char* encoding = wide_encoding(text);
  if (encoding == nullptr) return text;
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
  require(unread == 0, "'{}' starts as {} but is not; save it as UTF-8", source, encoding);
  converted.resize(converted.size() - room);
  return converted;
}

// Hears the parser's events, and builds nothing.
class LimitChecker final : public nlohmann::json::json_sax_t {
 public:
  LimitChecker(const std::string& source, KeyRules rules) : source_(source), rules_(rules) {}

  bool start_object(std::size_t) override { return open(); }
  bool start_array(std::size_t) override { return open(); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }
  bool key(std::string& name) override {
    std::set<std::string>& keys = open_.back();
    require(keys.insert(name).second || rules_.may_repeat, "'{}' gives the key '{}' twice", source_,
            name);
    require(keys.size() <= rules_.most, "'{}' has an object of more than {} keys", source_,
            rules_.most);
    return true;
  }

  bool null() override { return true; }
  bool boolean(bool) override { return true; }
  bool number_integer(number_integer_t) override { return true; }
  bool number_unsigned(number_unsigned_t) override { return true; }
  bool number_float(number_float_t, const std::string&) override { return true; }
  bool string(std::string&) override { return true; }
  bool binary(binary_t&) override { return true; }
  bool parse_error(std::size_t, const std::string&, const nlohmann::json::exception&) override {
    return false;
  }

 private:
  bool open() {
    constexpr std::size_t kMaxDepth = 32;
    require(open_.size() < kMaxDepth, "'{}' nests more than {} deep", source_, kMaxDepth);
    open_.emplace_back();
    return true;
  }
  bool close() {
    open_.pop_back();
    return true;
  }

  const std::string& source_;
  KeyRules rules_;
  std::vector<std::set<std::string>> open_;  // the keys of each open object or list
};

}  // namespace

std::string read_json_text(const std::string& path, std::size_t most_bytes) {
  std::error_code has_no_size;  // as a pipe
  const std::size_t bytes = std::filesystem::file_size(path, has_no_size);
  if (!has_no_size) require_json_size(bytes, most_bytes, path);
  std::optional<std::string> text = read_file(path, most_bytes + 1);
  if (!text) reject("cannot read '{}': {}", path, std::strerror(errno));
  require_json_size(text->size(), most_bytes, path);
  require(!text->empty(), "'{}' is empty", path);
  return as_utf8(*std::move(text), path);
}

void require_json_size(std::size_t bytes, std::size_t most, const std::string& source) {
  require(bytes <= most, "'{}' is larger than the limit of {} for such JSON", source,
          format_bytes(most));
}

void require_json_limits(std::string_view text, const std::string& source, KeyRules rules) {
  // The parser takes a zero byte for the end, and would drop what follows without a word.
  require(text.find_first_not_of('\0', text.find('\0')) == std::string_view::npos,
          "'{}' is not valid JSON: it has a zero byte", source);
  LimitChecker checker(source, rules);
  nlohmann::json::sax_parse(text, &checker, nlohmann::json::input_format_t::json, /*strict=*/true,
                            /*ignore_comments=*/true);
}

template <class Json>
Json parse_json(std::string_view text, const std::string& source, KeyRules rules) {
  require_json_limits(text, source, rules);
  try {
    return Json::parse(text, nullptr, /*allow_exceptions=*/true, /*ignore_comments=*/true);
  } catch (const typename Json::exception& error) {
    constexpr std::size_t kMaxQuoted = 240;
    const std::string_view message = error.what();  // after "[json.exception.parse_error.101] "
    reject("'{}' is not valid JSON: {}", source, message.substr(message.find(' ') + 1, kMaxQuoted));
  }
}

template nlohmann::json parse_json(std::string_view, const std::string&, KeyRules);
template nlohmann::ordered_json parse_json(std::string_view, const std::string&, KeyRules);

}  // namespace octile::autotune
