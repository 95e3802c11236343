#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "octile/runtime/io/crlf_text.h"
#include "octile/runtime/io/file.h"
#include "octile/runtime/io/file_watch.h"

namespace octile::io {

class Tokenizer;

inline constexpr int kByteVocabulary = 256;

// One mapped file of tokens: text as bytes, an llm.c shard, or raw uint16, uint32 or int64 ids.
class TokenFile {
 public:
  // If only the first `wanted` tokens will be read, a text may seem to end anywhere after them.
  explicit TokenFile(std::string path,
                     std::int64_t wanted = std::numeric_limits<std::int64_t>::max());

  [[nodiscard]] const std::string& path() const { return file_.path(); }
  [[nodiscard]] bool is_text() const { return token_bytes_ == 1; }
  // Of a file of text: all of it as it is stored, but without a byte-order mark.
  [[nodiscard]] std::string_view text() const { return tokens_; }
  // Has the tokenizer turn a file of text into uint32 ids, in memory.
  void tokenize(const Tokenizer& tokenizer);
  // "text", "uint16", "uint32" or "int64".
  [[nodiscard]] std::string_view encoding() const;
  [[nodiscard]] std::int64_t size() const {
    return crlf_ ? crlf_->size() : std::ssize(tokens_) / token_bytes_;
  }

  // Rejects an id that is not below `vocabulary`, and a file that has been cut short.
  void read(std::int64_t first, std::span<std::int32_t> to, int vocabulary) const;

 private:
  void open_text(std::string_view sample);
  void open_shard(int token_bytes);
  void open_raw(int token_bytes);
  [[nodiscard]] std::vector<std::int32_t> encode(const Tokenizer& tokenizer,
                                                 std::string_view stored) const;

  MappedFile file_;
  FileWatch watch_{file_};
  std::int64_t wanted_;
  std::vector<std::int32_t> tokenized_;
  std::string_view tokens_;
  std::optional<CrlfText> crlf_;  // stands in for `tokens_`, if they are text saved on Windows
  int token_bytes_ = 1;
};

}  // namespace octile::io
