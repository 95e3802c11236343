#include "octile/runtime/io/stored_path.h"

#include <charconv>

#include "octile/compiler/support/error.h"
#include "octile/runtime/io/tokenizer/utf8.h"

namespace octile::io {
namespace {

constexpr std::string_view kScheme = "file://";

}  // namespace

std::string to_stored_path(const std::string& absolute_path) {
  if (is_utf8(absolute_path)) return absolute_path;
  std::string uri(kScheme);
  for (const unsigned char byte : absolute_path) {
    const bool is_plain = byte > ' ' && byte < 0x7F && byte != '%';
    uri += is_plain ? std::string(1, byte) : fmt::format("%{:02X}", byte);
  }
  return uri;
}

std::string from_stored_path(const std::string& stored) {
  if (!stored.starts_with(kScheme)) return stored;
  std::string path;
  for (std::size_t at = kScheme.size(); at < stored.size(); ++at) {
    unsigned char byte = stored[at];
    if (byte == '%') {
      const char* digits = &stored[at + 1];
      require(
          at + 2 < stored.size() && std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2,
          "'{}' needs two hexadecimal digits after each '%'", stored);
      at += 2;
    }
    path.push_back(byte);
  }
  return path;
}

}  // namespace octile::io
