#pragma once

#include <cstddef>
#include <limits>
#include <optional>
#include <string>
#include <string_view>

// What every reader of JSON does to a text before it parses it. Failures are InputErrors.
namespace octile::autotune {

// Nothing unless the text is UTF-16, with a byte-order mark or without.
std::optional<std::string> utf8_from_wide_json(std::string_view text, const std::string& source);

void require_json_size(std::size_t bytes, std::size_t most, const std::string& source);

struct KeyRules {
  static constexpr std::size_t kAny = std::numeric_limits<std::size_t>::max();

  // In one object. Parsing one that keeps its keys in order takes quadratic time.
  std::size_t most = 1 << 15;
  bool may_repeat = false;
};

// Rejects nesting more than 32 deep, and keys that break the rules. Syntax is left to the parser.
void require_json_limits(std::string_view text, const std::string& source, KeyRules rules = {});

}  // namespace octile::autotune
