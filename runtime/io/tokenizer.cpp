#include "octile/runtime/io/tokenizer.h"

#include <algorithm>

#include "octile/compiler/support/error.h"
#include "octile/compiler/support/notice.h"
#include "octile/runtime/io/tokenizer/pattern.h"
#include "octile/runtime/io/tokenizer/stages.h"

namespace octile::io {

Tokenizer::Tokenizer(const std::string& path)
    : Tokenizer(JsonView(path), /*splits_special_tokens=*/false) {}

Tokenizer::Tokenizer(const JsonView& file, bool splits_special_tokens)
    : normalizer_(file["normalizer"]),
      pre_tokenizer_(file["pre_tokenizer"]),
      decoder_(file["decoder"]),
      model_(file["model"]),
      spellings_(model_.tokens()) {
  file.require_keys_among({"version", "truncation", "padding", "added_tokens", "normalizer",
                           "pre_tokenizer", "post_processor", "decoder", "model"});
  read_added_tokens(file["added_tokens"], splits_special_tokens);
  read_post_processor(file["post_processor"]);
}

// As in `tokenizers`, a new token takes the next id, whichever one the file gives it.
void Tokenizer::read_added_tokens(const JsonView& tokens, bool splits_special_tokens) {
  for (const JsonView& entry : tokens.items()) {
    AddedToken token = AddedToken::read(entry);
    if (token.content.empty()) continue;
    const std::int32_t id = find(token.content).value_or(size());
    added_ids_[token.content] = id;
    std::string storage;
    if (token.normalized) token.content = std::string(normalizer_.apply(token.content, storage));
    spellings_.resize(std::max(size(), id + 1));
    spellings_[id] = token.content;
    AddedTokenMatcher& matcher = token.normalized ? normalized_tokens_ : raw_tokens_;
    matcher.add(token, id, /*is_skipped=*/token.special && splits_special_tokens);
  }
}

// Each template goes around what the one before made. ByteLevel only moves offsets.
void Tokenizer::read_post_processor(const JsonView& section) {
  for (const JsonView& stage : stages_of(section, "processors")) {
    stage["type"].require_one_of({R"("ByteLevel")", R"("TemplateProcessing")"});
    if (stage["type"].text() == "ByteLevel") continue;
    const std::vector<JsonView> pieces = stage["single"].items();
    const auto is_text = [](const JsonView& piece) { return !piece["Sequence"].is_null(); };
    if (std::ranges::count_if(pieces, is_text) != 1)
      stage["single"].reject("must have the text once");

    std::vector<std::int32_t> before;
    std::vector<std::int32_t>* side = &before;
    for (const JsonView& piece : pieces) {
      if (is_text(piece)) {
        side = &suffix_;
        continue;
      }
      const JsonView ids = stage["special_tokens"][piece["SpecialToken"]["id"].text()]["ids"];
      if (ids.is_null()) ids.reject("is missing");
      for (const JsonView& id : ids.items()) side->push_back(id.integer(0, size() - 1));
    }
    prefix_.insert(prefix_.begin(), before.begin(), before.end());
  }
}

std::optional<std::int32_t> Tokenizer::find(std::string_view token) const {
  const auto added = added_ids_.find(token);
  return added == added_ids_.end() ? model_.find(token) : added->second;
}

std::vector<std::int32_t> Tokenizer::encode(std::string_view text, std::string_view source) const {
  std::vector<std::int32_t> tokens = prefix_;
  append(text, source, tokens);
  // A text from a chat template spells them itself.
  const std::span own = std::span(tokens).subspan(prefix_.size());
  const bool has_prefix =
      std::ranges::equal(own.first(std::min(own.size(), prefix_.size())), prefix_);
  const bool has_suffix =
      std::ranges::equal(own.last(std::min(own.size(), suffix_.size())), suffix_);
  if (has_prefix) tokens.erase(tokens.begin(), tokens.begin() + std::ssize(prefix_));
  if (!has_suffix) tokens.insert(tokens.end(), suffix_.begin(), suffix_.end());
  return tokens;
}

void Tokenizer::append(std::string_view text, std::string_view source,
                       std::vector<std::int32_t>& tokens) const {
  require_utf8(text, source);
  Bpe::Encoder encoder(model_, tokens);
  const auto add_token = [&](std::int32_t id) { tokens.push_back(id); };
  const auto add_word = [&](std::string_view word) { encoder.add(word); };
  const auto add_raw_text = [&](std::string_view raw) {
    std::string storage;
    const std::string_view normalized = normalizer_.apply(raw, storage);
    const auto add_text = [&](std::string_view part) {
      const bool starts_input = raw.data() == text.data() && part.data() == normalized.data();
      pre_tokenizer_.split(part, starts_input, add_word);
    };
    normalized_tokens_.split(normalized, add_text, add_token);
  };
  try {
    raw_tokens_.split(text, add_raw_text, add_token);
  } catch (const InputError& error) {
    reject("{}, after {} tokens: {}", source, tokens.size(), error.what());
  }

  constexpr int kMostNotices = 10;  // each line of a file may be a text of its own
  if (encoder.dropped() == 0 || ++*notices_ > kMostNotices) return;
  print_notice(fmt::format(
      "the tokenizer has no token for {} characters or bytes of {}, and leaves them out",
      encoder.dropped(), source));
}

std::string Tokenizer::Stream::push(std::span<const std::int32_t> tokens) {
  std::string text;
  for (const std::int32_t id : tokens) {
    if (id >= 0 && id < tokenizer_->size()) text += decoder_.push(tokenizer_->spellings_[id]);
  }
  return text;
}

std::string Tokenizer::decode(std::span<const std::int32_t> tokens) const {
  Stream stream(*this);
  const std::string text = stream.push(tokens);
  return text + stream.finish();
}

}  // namespace octile::io
