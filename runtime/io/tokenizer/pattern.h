#pragma once

#include <functional>
#include <memory>
#include <string_view>

namespace octile::io {

// Rejects text that is not UTF-8, calling it `source`.
void require_utf8(std::string_view text, std::string_view source);

// A regular expression over Unicode, as tokenizer.json writes them. Empty matches do not count.
class Pattern {
 public:
  // Rejects one that is broken, or that PCRE2 would read otherwise than `tokenizers` does.
  explicit Pattern(std::string_view expression);
  static Pattern literal(std::string_view text);

  [[nodiscard]] bool occurs_in(std::string_view text) const;
  // Visits each match and each stretch between matches, in order. The text must be valid UTF-8.
  using Visit = std::function<void(std::string_view piece, bool is_match)>;
  void split(std::string_view text, const Visit& visit) const;

 private:
  struct Compiled;

  std::shared_ptr<const Compiled> compiled_;
};

}  // namespace octile::io
