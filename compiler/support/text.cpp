#include "octile/compiler/support/text.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <numeric>
#include <optional>

#include "octile/compiler/support/error.h"

namespace octile {
namespace {

std::string_view trim(std::string_view text) {
  while (!text.empty() && text.front() == ' ') text.remove_prefix(1);
  while (!text.empty() && text.back() == ' ') text.remove_suffix(1);
  return text;
}

template <class Number>
std::optional<Number> to_number(std::string_view text) {
  std::string digits(trim(text));
  std::erase(digits, '_');
  Number value{};
  const char* end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, value);
  if (error != std::errc() || stop != end) return std::nullopt;
  return value;
}

// Levenshtein's, ignoring case.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  if (a.size() > 2 * b.size() + 8) return a.size();  // far from it, and `a` may be megabytes
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j < row.size(); ++j) {
      const std::size_t replaced = diagonal + (lower(letter) == lower(b[j - 1]) ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::int64_t parse_integer(std::string_view what, std::string_view text, std::int64_t least,
                           std::int64_t most) {
  std::optional<std::int64_t> value = to_number<std::int64_t>(text);
  if (const auto real = to_number<double>(text); !value && real) {
    if (std::abs(*real) < 0x1p53 && *real == std::trunc(*real)) value = std::llround(*real);
  }
  require(value && least <= *value && *value <= most,
          "{} must be a whole number from {} to {}, not '{}'", what, least, most, text);
  return *value;
}

double parse_real(std::string_view what, std::string_view text, double least, double most) {
  const std::optional<double> value = to_number<double>(text);
  require(value && least <= *value && *value <= most, "{} must be a number from {} to {}, not '{}'",
          what, least, most, text);
  return *value;
}

std::size_t index_of_choice(std::string_view what, std::string_view text,
                            const std::vector<std::string>& choices) {
  for (std::size_t i = 0; i < choices.size(); ++i) {
    if (edit_distance(trim(text), choices[i]) == 0) return i;
  }
  reject_unknown(what, text, choices);
}

void reject_unknown(std::string_view what, std::string_view text,
                    const std::vector<std::string>& known) {
  const auto distance = [&](const std::string& name) { return edit_distance(text, name); };
  const auto nearest = std::ranges::min_element(known, {}, distance);
  const std::size_t near = std::max<std::size_t>(2, text.size() / 3);
  if (nearest != known.end() && distance(*nearest) <= near && distance(*nearest) < text.size()) {
    reject("unknown {} '{}'; did you mean '{}'?", what, text, *nearest);
  }
  reject("unknown {} '{}'; choose from {}", what, text, fmt::join(known, ", "));
}

std::string format_bytes(double bytes) {
  constexpr std::array kUnits = {"bytes", "KiB", "MiB", "GiB", "TiB", "PiB"};
  std::size_t unit = 0;
  for (; bytes >= 1024 && unit + 1 < kUnits.size(); ++unit) bytes /= 1024;
  return fmt::format("{:.{}f} {}", bytes, unit == 0 ? 0 : 1, kUnits[unit]);
}

}  // namespace octile
