#include "octile/runtime/io/tokenizer/byte_level.h"

#include <algorithm>
#include <array>

#include "octile/runtime/io/tokenizer/utf8.h"

namespace octile::io {
namespace {

constexpr std::array<char32_t, 256> kAlphabet = [] {
  std::array<char32_t, 256> letters{};
  for (char32_t byte = 0, spare = 0x100; byte < 0x100; ++byte) {
    const bool is_visible = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    letters[byte] = is_visible ? byte : spare++;
  }
  return letters;
}();

}  // namespace

std::string to_byte_level(std::string_view bytes) {
  std::string token;
  token.reserve(2 * bytes.size());
  for (const unsigned char byte : bytes) {
    const char32_t letter = kAlphabet[byte];
    letter < 0x80 ? token.push_back(letter) : append_utf8(letter, token);
  }
  return token;
}

std::optional<std::string> from_byte_level(std::string_view token) {
  std::string bytes;
  while (!token.empty()) {
    const std::string_view letter = first_character(token);
    const auto* found = std::ranges::find(kAlphabet, code_point(letter));
    if (found == kAlphabet.end()) return std::nullopt;
    bytes.push_back(found - kAlphabet.begin());
    token.remove_prefix(letter.size());
  }
  return bytes;
}

}  // namespace octile::io
