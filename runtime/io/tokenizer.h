#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "octile/runtime/io/tokenizer/added_tokens.h"
#include "octile/runtime/io/tokenizer/bpe.h"
#include "octile/runtime/io/tokenizer/decoder.h"
#include "octile/runtime/io/tokenizer/normalizer.h"
#include "octile/runtime/io/tokenizer/pre_tokenizer.h"

namespace octile::io {

// BPE over bytes or, as in SentencePiece, over characters, with the ids and the text of Hugging
// Face's `tokenizers` library. It neither pads nor truncates.
class Tokenizer {
 public:
  // Reads a tokenizer.json, and rejects by name any stage or option that it cannot honour.
  explicit Tokenizer(const std::string& path);
  // If it `splits_special_tokens`, their spellings in a text are ordinary text.
  Tokenizer(const JsonView& file, bool splits_special_tokens);

  // Ids are below this.
  [[nodiscard]] int size() const { return spellings_.size(); }
  // Without the added tokens that follow the vocabulary.
  [[nodiscard]] int base_size() const { return model_.tokens().size(); }
  // Of a token as the file spells it.
  [[nodiscard]] std::optional<std::int32_t> find(std::string_view token) const;
  [[nodiscard]] bool is_added(std::string_view token) const { return added_ids_.contains(token); }

  // A whole text, with the tokens that the file's template puts around it. Rejects text that is not
  // UTF-8, calling it `source`.
  [[nodiscard]] std::vector<std::int32_t> encode(std::string_view text,
                                                 std::string_view source) const;
  // The same with no template.
  void append(std::string_view text, std::string_view source,
              std::vector<std::int32_t>& tokens) const;

  // Decodes a text as its tokens arrive. The parts add up to what `decode` gives for the whole.
  class Stream {
   public:
    explicit Stream(const Tokenizer& tokenizer)
        : tokenizer_(&tokenizer), decoder_(tokenizer.decoder_) {}

    [[nodiscard]] std::string push(std::span<const std::int32_t> tokens);
    [[nodiscard]] std::string finish() { return decoder_.finish(); }

   private:
    const Tokenizer* tokenizer_;
    Decoder decoder_;
  };
  // Bytes that form no character become U+FFFD, and an id that is no token gives nothing.
  [[nodiscard]] std::string decode(std::span<const std::int32_t> tokens) const;

 private:
  void read_added_tokens(const JsonView& tokens, bool splits_special_tokens);
  void read_post_processor(const JsonView& section);

  Normalizer normalizer_;
  PreTokenizer pre_tokenizer_;
  Decoder decoder_;
  Bpe model_;
  AddedTokenMatcher raw_tokens_, normalized_tokens_;
  StringMap<std::int32_t> added_ids_;
  std::vector<std::string> spellings_;  // by id, as the decoder takes them
  std::vector<std::int32_t> prefix_, suffix_;
  std::shared_ptr<std::atomic<std::int64_t>> notices_ =
      std::make_shared<std::atomic<std::int64_t>>();
};

}  // namespace octile::io
