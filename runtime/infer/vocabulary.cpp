#include "octile/runtime/infer/vocabulary.h"

#include <fmt/format.h>

#include <algorithm>

#include "octile/compiler/support/error.h"
#include "octile/compiler/support/text.h"
#include "octile/runtime/io/token_file.h"
#include "octile/runtime/io/tokenizer.h"

namespace octile::infer {

Vocabulary::Vocabulary(std::shared_ptr<const io::Tokenizer> tokenizer)
    : size_(tokenizer->size()), is_text_(true), tokenizer_(std::move(tokenizer)) {}

int Vocabulary::symbols() const {
  return is_text_ && !tokenizer_ ? std::min(size_, io::kByteVocabulary) : size_;
}

std::vector<std::int32_t> Vocabulary::encode(std::string_view text) const {
  if (tokenizer_) return tokenizer_->encode(text, "the prompt");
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

std::vector<std::int32_t> Vocabulary::read(const std::string& path, std::int64_t most) const {
  const io::TokenFile file(path);
  if (tokenizer_ && file.is_text()) {
    std::vector<std::int32_t> tokens = tokenizer_->encode(file.text(), fmt::format("'{}'", path));
    tokens.resize(std::min(std::ssize(tokens), most));
    return tokens;
  }
  const auto kind = [](bool is_text) { return is_text ? "text" : "token ids"; };
  require(tokenizer_ || file.is_text() == is_text_, "'{}' holds {}, but this model learnt from {}",
          path, kind(file.is_text()), kind(is_text_));
  std::vector<std::int32_t> tokens(std::min(file.size(), most));
  file.read(0, tokens, size_);
  return tokens;
}

std::string Vocabulary::decode(std::span<const std::int32_t> tokens) const {
  if (tokenizer_) return tokenizer_->decode(tokens);
  if (is_text_) return {tokens.begin(), tokens.end()};
  return fmt::format("{}", fmt::join(tokens, separator()));
}

}  // namespace octile::infer
