#include "octile/runtime/io/text_encoding.h"

#include <iconv.h>

#include "octile/compiler/support/error.h"

namespace octile::io {
namespace {

// With no mark, UTF-16 that starts with an ASCII character has a zero among its first two bytes.
const char* wide_encoding(std::string_view text) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) return "UTF-16";
  if (text.size() < 2 || (text[0] == 0) == (text[1] == 0)) return nullptr;
  return text[0] == 0 ? "UTF-16BE" : "UTF-16LE";
}

}  // namespace

bool is_utf16(std::string_view start) { return wide_encoding(start) != nullptr; }

std::string_view without_utf8_bom(std::string_view text) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  return text.starts_with(kByteOrderMark) ? text.substr(kByteOrderMark.size()) : text;
}

std::string as_utf8(std::string text, const std::string& source) {
  text.erase(0, text.size() - without_utf8_bom(text).size());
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

}  // namespace octile::io
