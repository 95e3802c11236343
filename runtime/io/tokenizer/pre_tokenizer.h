#pragma once

#include <functional>
#include <string_view>
#include <vector>

namespace octile::io {

class JsonView;

// Splits a text into words, which merges do not cross, and spells them as the vocabulary does.
class PreTokenizer {
 public:
  // A word is never empty, and lasts only for the call. A list of a large text's words would take
  // several times the memory of its tokens.
  using Visit = std::function<void(std::string_view word)>;
  using Stage = std::function<void(std::string_view text, bool starts_input, const Visit&)>;

  explicit PreTokenizer(const JsonView& section);

  // `starts_input` is false after an added token.
  void split(std::string_view text, bool starts_input, const Visit& visit) const;

 private:
  std::vector<Stage> stages_;
};

}  // namespace octile::io
