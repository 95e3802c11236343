#pragma once

#include <fmt/core.h>

#include <charconv>
#include <optional>
#include <string>
#include <string_view>

#include "octile/compiler/ir/types.h"

namespace octile::ir {

// The text form, a line at a time. A token is a punctuation mark, or a run of anything else.
class Tokens {
 public:
  Tokens(std::string_view text, std::string_view file) : unread_(text), file_(file) {}

  // Goes to the next line that has a token, if there is one. The last must be used up.
  bool next_line();
  // Where the line came from.
  [[nodiscard]] Location origin() const;

  // Empty at the end of the line.
  [[nodiscard]] std::string_view peek() const;
  std::string_view take();
  bool accept(std::string_view token);
  void expect(std::string_view token);
  std::string quoted();

  template <class Number>
  Number number() {
    return number<Number>(take());
  }
  template <class Number>
  Number number(std::string_view text) const {
    const std::optional<Number> value = to_number<Number>(text);
    if (!value) fail("expected a number in range, but found '{}'", text);
    return *value;
  }

  // Throws an InputError that names this line of the text.
  template <class... Args>
  [[noreturn]] void fail(fmt::format_string<Args...> problem, Args&&... args) const {
    fail_with(fmt::format(problem, std::forward<Args>(args)...));
  }

 private:
  template <class Number>
  static std::optional<Number> to_number(std::string_view text, auto... base) {
    Number value{};
    const auto [end, error] = std::from_chars(text.begin(), text.end(), value, base...);
    return error == std::errc() && end == text.end() ? std::optional(value) : std::nullopt;
  }

  void skip(std::size_t count);
  std::string escape();
  [[noreturn]] void fail_with(std::string_view problem) const;

  std::string_view unread_, file_;
  std::string_view line_, rest_;  // `rest_` starts at the line's next token
  int line_number_ = 0;
};

}  // namespace octile::ir
