#include "octile/runtime/infer/vocabulary.h"

#include <fmt/format.h>

#include <algorithm>

#include "octile/compiler/support/error.h"
#include "octile/compiler/support/notice.h"
#include "octile/compiler/support/text.h"
#include "octile/runtime/io/id_widths.h"

namespace octile::infer {

Vocabulary::Vocabulary(int size, bool is_text, std::shared_ptr<const io::TokenizerFolder> tokenizer)
    : size_(size), is_text_(is_text || tokenizer), folder_(std::move(tokenizer)) {
  if (!folder_ || folder_->tokenizer().base_size() <= size) return;
  reject("'{}' has {} tokens, and the model only {}", folder_->path(), folder_->tokenizer().size(),
         size);
}

int Vocabulary::symbols() const {
  if (folder_) return std::min(size_, folder_->tokenizer().size());
  return is_text_ ? std::min(size_, io::kByteVocabulary) : size_;
}

std::vector<std::int32_t> Vocabulary::encode(std::string_view text) const {
  std::vector<std::int32_t> tokens;
  if (folder_) {
    tokens = folder_->tokenizer().encode(text, "the prompt");
    for (const std::int32_t& id : tokens) {
      if (id < size_) continue;
      reject("the prompt has the token '{}', which is id {}, and the model has only {}",
             decode({&id, 1}), id, size_);
    }
    return tokens;
  }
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

io::Corpus Vocabulary::open(const std::vector<std::shared_ptr<io::TokenFile>>& opened,
                            std::int64_t most) const {
  for (const auto& file : opened) adapt(*file);
  const std::vector<std::shared_ptr<const io::TokenFile>> files(opened.begin(), opened.end());
  const io::Corpus whole(files);
  io::Corpus used = whole.slice(0, std::min(whole.size(), most));
  require(used.size() > 1, "{} is too short: predicting a token takes another before it",
          used.name());
  used.check(size_);
  if (const std::string widths = io::describe_id_widths(files); !widths.empty())
    print_notice(widths);
  return used;
}

void Vocabulary::adapt(io::TokenFile& file) const {
  if (folder_ && file.is_text()) file.tokenize(folder_->tokenizer());
  require(folder_ || file.is_text() == is_text_, "'{}' holds {}", file.path(),
          is_text_ ? "token ids, but this model learnt from text"
                   : "text, but this model has no tokenizer.json, and reads only token ids");
}

std::string Vocabulary::decode(std::span<const std::int32_t> tokens) const {
  Stream stream(*this);
  const std::string text = stream.push(tokens);
  return text + stream.finish();
}

Vocabulary::Stream::Stream(const Vocabulary& vocabulary) : spells_bytes_(vocabulary.is_text_) {
  if (vocabulary.folder_) text_.emplace(vocabulary.folder_->tokenizer());
}

std::string Vocabulary::Stream::push(std::span<const std::int32_t> tokens) {
  if (text_) return text_->push(tokens);
  if (spells_bytes_) return {tokens.begin(), tokens.end()};
  std::string text;
  for (const std::int32_t id : tokens) {
    text += fmt::format("{}{}", std::exchange(is_empty_, false) ? "" : " ", id);
  }
  return text;
}

int choosable_symbols(const models::StoredModel& stored) {
  // `transformers` may choose any row of the head, even one that the tokenizer cannot spell.
  if (stored.is_imported) return stored.spec.vocabulary;
  return Vocabulary(stored.spec.vocabulary, stored.is_text, stored.tokenizer).symbols();
}

}  // namespace octile::infer
