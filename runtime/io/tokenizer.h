#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "octile/runtime/io/pattern.h"

namespace octile::io {

class JsonView;

// Byte-level BPE, with the ids of Hugging Face's `tokenizers` library.
class Tokenizer {
 public:
  // Reads a tokenizer.json, and rejects by name any stage or option that it cannot honour.
  explicit Tokenizer(const std::string& path);

  // Ids are below this.
  [[nodiscard]] int size() const { return spellings_.size(); }
  [[nodiscard]] std::optional<std::int32_t> find(std::string_view spelling) const;

  // A whole text, after any token that the file's template opens it with. Rejects, calling it
  // `source`, text that is not UTF-8 or has a byte that no token spells.
  [[nodiscard]] std::vector<std::int32_t> encode(std::string_view text,
                                                 std::string_view source) const;
  // The same for text that goes on from `tokens`.
  void append(std::string_view text, std::string_view source,
              std::vector<std::int32_t>& tokens) const;
  // The bytes that the tokens stand for, which may start or end inside a character.
  [[nodiscard]] std::string decode(std::span<const std::int32_t> tokens) const;

 private:
  struct Merge {
    std::int32_t rank, result;
  };
  // A stretch of text, and its id if it is an added token.
  struct Piece {
    std::string_view text;
    std::int32_t id = -1;
  };

  void read_model(const JsonView& model);
  void read_added_tokens(const JsonView& tokens);

  [[nodiscard]] std::vector<Piece> isolate(const std::vector<std::int32_t>& added,
                                           const std::vector<Piece>& pieces) const;
  void encode_word(std::string_view word, std::string_view source,
                   std::vector<std::int32_t>& to) const;

  std::vector<std::string> spellings_;
  std::array<std::int32_t, 256> byte_ids_{};  // -1 for a byte that has no token
  std::unordered_map<std::uint64_t, Merge> merges_;
  std::unordered_map<std::string, std::int32_t> whole_words_;  // which bypass the merges
  std::vector<std::int32_t> opening_;
  // Those that are matched before normalisation, and those after; the longest first.
  std::array<std::vector<std::int32_t>, 2> added_;
  std::vector<Pattern> word_patterns_;
};

}  // namespace octile::io
