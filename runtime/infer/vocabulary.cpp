#include "octile/runtime/infer/vocabulary.h"

#include <fmt/format.h>

#include <algorithm>

#include "octile/compiler/support/text.h"
#include "octile/runtime/io/token_file.h"

namespace octile::infer {

int Vocabulary::symbols() const { return is_text_ ? std::min(size_, io::kByteVocabulary) : size_; }

std::vector<std::int32_t> Vocabulary::encode(std::string_view text) const {
  std::vector<std::int32_t> tokens;
  if (is_text_) {
    for (const unsigned char byte : text) tokens.push_back(byte);
    return tokens;
  }
  constexpr std::string_view kSeparators = " \t\r\n,[]";
  for (std::size_t begin = text.find_first_not_of(kSeparators); begin < text.size();) {
    const std::size_t end = text.find_first_of(kSeparators, begin);
    tokens.push_back(parse_integer("this model learnt token ids, so each word of the prompt",
                                   text.substr(begin, end - begin), 0, size_ - 1));
    begin = text.find_first_not_of(kSeparators, end);
  }
  return tokens;
}

std::string Vocabulary::decode(std::span<const std::int32_t> tokens) const {
  if (is_text_) return {tokens.begin(), tokens.end()};
  return fmt::format("{}", fmt::join(tokens, separator()));
}

}  // namespace octile::infer
