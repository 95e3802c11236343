#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace octile::io {

using Json = nlohmann::ordered_json;

// Rejects, naming `source`, bad syntax, a repeated key, over 16 MiB, and nesting over 32 deep.
Json parse_json(std::string_view text, const std::string& source);

// Such a file, as editors save it: UTF-8 or UTF-16, with a byte-order mark or without,
// and with comments if you like.
Json read_json(const std::string& path);

// The double with the fewest digits that gives this float: 0.0003, not 0.00030000001424923539.
double shortest(float value);

// Bytes that are not UTF-8 become U+FFFD. An indent of -1 gives one line.
std::string to_text(const Json& json, int indent = -1);

}  // namespace octile::io
