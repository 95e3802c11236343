#include "octile/runtime/io/tokenizer/utf8.h"

#include <utf8proc.h>

#include <array>

namespace octile::io {
namespace {

// Negative if no whole character starts the bytes.
utf8proc_ssize_t read_character(std::string_view bytes, utf8proc_int32_t& code) {
  return utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(bytes.data()), bytes.size(),
                          &code);
}

// Whether some character starts with these bytes. Only a second byte has a narrower range than
// 0x80 to 0xBF, and that range includes one of the two.
bool starts_character(std::string_view bytes) {
  utf8proc_int32_t code = 0;
  for (const char filler : {'\x80', '\xBF'}) {
    const std::string filled = std::string(bytes) + std::string(3, filler);
    if (read_character(filled, code) > std::ssize(bytes)) return true;
  }
  return false;
}

}  // namespace

char32_t code_point(std::string_view character) {
  if (character.size() == 1) return character.front();
  utf8proc_int32_t code = 0;
  read_character(character, code);
  return code;
}

void append_utf8(char32_t code, std::string& to) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const utf8proc_ssize_t size = utf8proc_encode_char(code, bytes.data());
  to.append(reinterpret_cast<const char*>(bytes.data()), size);
}

bool is_utf8(std::string_view bytes) {
  for (utf8proc_int32_t code = 0; !bytes.empty();) {
    const utf8proc_ssize_t size = read_character(bytes, code);
    if (size < 0) return false;
    bytes.remove_prefix(size);
  }
  return true;
}

std::string take_lossy_utf8(std::string& bytes, bool is_last) {
  std::string text;
  std::string_view rest = bytes;
  for (utf8proc_int32_t code = 0; !rest.empty();) {
    utf8proc_ssize_t size = read_character(rest, code);
    if (size > 0) {
      text += rest.substr(0, size);
    } else {
      if (!is_last && rest.size() < 4 && starts_character(rest)) break;
      size = 1;
      while (size < std::ssize(rest) && starts_character(rest.substr(0, size + 1))) ++size;
      text += kReplacementCharacter;
    }
    rest.remove_prefix(size);
  }
  bytes.erase(0, bytes.size() - rest.size());
  return text;
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  result.reserve(text.size());
  for (std::size_t at = 0; (at = text.find(from)) != std::string_view::npos;) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  result.append(text);
  return result;
}

}  // namespace octile::io
