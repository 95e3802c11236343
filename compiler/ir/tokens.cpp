#include "octile/compiler/ir/tokens.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "octile/compiler/support/error.h"

namespace octile::ir {
namespace {

constexpr std::string_view kSpaces = " \t\r";
constexpr std::string_view kDelimiters = " \t\r,:=[](){}\"/";
constexpr auto kNowhere = std::string_view::npos;

}  // namespace

bool Tokens::next_line() {
  if (!peek().empty()) fail("expected the end of the line, but found '{}'", peek());
  while (!unread_.empty()) {
    rest_ = line_ = unread_.substr(0, unread_.find('\n'));
    unread_.remove_prefix(std::min(line_.size() + 1, unread_.size()));
    ++line_number_;
    skip(0);
    if (!peek().empty()) return true;
  }
  return false;
}

Location Tokens::origin() const {
  const std::size_t comment = line_.rfind("// "), colon = line_.rfind(':');
  if (comment != kNowhere && colon != kNowhere && colon > comment) {
    const std::string_view digits =
        line_.substr(colon + 1, line_.find_last_not_of(kSpaces) - colon);
    if (const auto line = to_number<std::uint32_t>(digits)) {
      return {line_.substr(comment + 3, colon - comment - 3), *line};
    }
  }
  return {file_, static_cast<std::uint32_t>(line_number_)};
}

std::string_view Tokens::peek() const {
  if (rest_.starts_with("//")) return {};
  return rest_.substr(0, std::max<std::size_t>(rest_.find_first_of(kDelimiters), 1));
}

std::string_view Tokens::take() {
  const std::string_view token = peek();
  if (token.empty()) fail("the line ends too soon");
  skip(token.size());
  return token;
}

bool Tokens::accept(std::string_view token) {
  if (peek() != token) return false;
  skip(token.size());
  return true;
}

void Tokens::expect(std::string_view token) {
  if (!accept(token)) fail("expected '{}', but found '{}'", token, peek());
}

std::string Tokens::quoted() {
  if (peek() != "\"") fail("expected text in quotes, but found '{}'", peek());
  std::string text;
  for (rest_.remove_prefix(1); !rest_.starts_with('"');) {
    if (rest_.size() < 2) fail("the quotes are not closed");
    if (rest_[0] == '\\') {
      text += escape();
    } else {
      text += rest_[0];
      rest_.remove_prefix(1);
    }
  }
  skip(1);
  return text;
}

// Those that fmt writes: \n and its like, \x for a byte, and \u and \U for a code point.
std::string Tokens::escape() {
  constexpr std::string_view kLetters = "nrt\"\\", kMeanings = "\n\r\t\"\\";
  const char letter = rest_[1];
  rest_.remove_prefix(2);
  if (const std::size_t at = kLetters.find(letter); at != kNowhere) return {kMeanings[at]};

  const std::size_t form = std::string_view("xuU").find(letter);
  const std::string_view digits = rest_.substr(0, form == kNowhere ? 0 : 2 << form);
  const auto code = to_number<std::uint32_t>(digits, 16);
  if (!code) fail("unknown escape '\\{}{}'", letter, digits);
  rest_.remove_prefix(digits.size());
  if (letter == 'x') return {static_cast<char>(*code)};
  std::array<utf8proc_uint8_t, 4> bytes{};
  return {bytes.begin(), bytes.begin() + utf8proc_encode_char(*code, bytes.data())};
}

void Tokens::skip(std::size_t count) {
  rest_.remove_prefix(std::min(rest_.find_first_not_of(kSpaces, count), rest_.size()));
}

void Tokens::fail_with(std::string_view problem) const {
  reject("{}:{}: {}", file_, line_number_, problem);
}

}  // namespace octile::ir
