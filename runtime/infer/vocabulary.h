#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "octile/runtime/io/corpus.h"
#include "octile/runtime/io/tokenizer_folder.h"
#include "octile/runtime/models/stored_model.h"

namespace octile::infer {

// How a model's tokens are spelt: by a tokenizer, as the bytes of text, or else as decimal ids.
class Vocabulary {
 public:
  // Rejects a tokenizer with more than `size` tokens, but for added ones: Gemma 3's text models
  // lack its image token.
  Vocabulary(int size, bool is_text, std::shared_ptr<const io::TokenizerFolder> tokenizer = {});

  // How many tokens can be spelt.
  [[nodiscard]] int symbols() const;
  // Ids may have spaces or commas between them, and brackets around them.
  [[nodiscard]] std::vector<std::int32_t> encode(std::string_view text) const;
  // At most the first `most` tokens of data files joined end to end, and at least two.
  [[nodiscard]] io::Corpus open(const std::vector<std::shared_ptr<io::TokenFile>>& opened,
                                std::int64_t most) const;
  // Has any tokenizer turn text into ids. Rejects data of a kind that the model does not read.
  void adapt(io::TokenFile& file) const;
  [[nodiscard]] std::string decode(std::span<const std::int32_t> tokens) const;

  // Decodes a text as its tokens arrive. The parts add up to what `decode` gives for the whole.
  class Stream {
   public:
    explicit Stream(const Vocabulary& vocabulary);

    [[nodiscard]] std::string push(std::span<const std::int32_t> tokens);
    [[nodiscard]] std::string finish() { return text_ ? text_->finish() : ""; }

   private:
    std::optional<io::Tokenizer::Stream> text_;
    bool spells_bytes_, is_empty_ = true;
  };

 private:
  int size_;
  bool is_text_;
  std::shared_ptr<const io::TokenizerFolder> folder_;
};

// How many of a stored model's ids generation may choose.
int choosable_symbols(const models::StoredModel& stored);

}  // namespace octile::infer
