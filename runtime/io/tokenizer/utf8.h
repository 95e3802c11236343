#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace octile::io {

inline constexpr std::string_view kReplacementCharacter = "\uFFFD";

constexpr bool is_continuation(char byte) { return (byte & 0xC0) == 0x80; }

// These two take valid UTF-8, and give nothing for an empty text.
constexpr std::string_view first_character(std::string_view text) {
  std::size_t size = 1;
  while (size < text.size() && is_continuation(text[size])) ++size;
  return text.substr(0, size);
}
constexpr std::string_view last_character(std::string_view text) {
  std::size_t start = text.empty() ? 0 : text.size() - 1;
  while (start > 0 && is_continuation(text[start])) --start;
  return text.substr(start);
}

char32_t code_point(std::string_view character);
void append_utf8(char32_t code, std::string& to);

bool is_utf8(std::string_view bytes);

// Takes the text out of `bytes`, with U+FFFD for each ill-formed sequence. Unless `is_last`, it
// leaves there a final character that more bytes may complete.
std::string take_lossy_utf8(std::string& bytes, bool is_last);

std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

}  // namespace octile::io
