#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace octile::io {
class Tokenizer;
}

namespace octile::infer {

// How a model's tokens are spelt: by a tokenizer, as the bytes of text, or else as decimal ids.
class Vocabulary {
 public:
  Vocabulary(int size, bool is_text) : size_(size), is_text_(is_text) {}
  explicit Vocabulary(std::shared_ptr<const io::Tokenizer> tokenizer);

  // How many tokens can be spelt.
  [[nodiscard]] int symbols() const;
  // Ids may have spaces or commas between them, and brackets around them.
  [[nodiscard]] std::vector<std::int32_t> encode(std::string_view text) const;
  // At most the first `most` tokens of a data file, which must be of a kind that the model reads.
  [[nodiscard]] std::vector<std::int32_t> read(const std::string& path, std::int64_t most) const;
  [[nodiscard]] std::string decode(std::span<const std::int32_t> tokens) const;
  // What goes between two decoded stretches.
  [[nodiscard]] std::string_view separator() const { return is_text_ ? "" : " "; }

 private:
  int size_;
  bool is_text_;
  std::shared_ptr<const io::Tokenizer> tokenizer_;
};

}  // namespace octile::infer
