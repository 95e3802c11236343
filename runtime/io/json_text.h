#pragma once

#include <cstddef>
#include <limits>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

// How every JSON file is read, and its limits. Failures are InputErrors that name the file.
namespace octile::io {

// What people write by hand, and what programs write, such as a vocabulary.
inline constexpr std::size_t kSmallJsonBytes = 16 << 20, kLargeJsonBytes = 256 << 20;

// The text of a file or a pipe, in UTF-8. It may be UTF-16, with a byte-order mark or without.
std::string read_json_text(const std::string& path, std::size_t most_bytes);

void require_json_size(std::size_t bytes, std::size_t most, const std::string& source);

struct KeyRules {
  static constexpr std::size_t kAny = std::numeric_limits<std::size_t>::max();

  // In one object. One that keeps its keys in order takes linear time to find each.
  std::size_t most = 1 << 15;
  bool may_repeat = false;
};

// As nlohmann::json or nlohmann::ordered_json. Rejects bad syntax, nesting more than 32 deep, and
// keys that break the rules. Comments are allowed.
template <class Json>
Json parse_json_as(std::string_view text, const std::string& source, KeyRules rules = {});

// The same for a header inside a binary file: bad syntax or a comment gives null.
nlohmann::json parse_strict_json(std::string_view text, const std::string& source, KeyRules rules);

}  // namespace octile::io
