#pragma once

#include <string>
#include <string_view>

// Internal: text as editors save it.
namespace octile::io {

// `start` needs only the first two bytes.
bool is_utf16(std::string_view start);

std::string_view without_utf8_bom(std::string_view text);

// Converts UTF-16, and drops a byte-order mark. An InputError names `source`.
std::string as_utf8(std::string text, const std::string& source);

}  // namespace octile::io
