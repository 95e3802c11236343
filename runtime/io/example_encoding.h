#pragma once

#include <functional>

#include "octile/runtime/io/examples.h"
#include "octile/runtime/io/tokenizer_folder.h"

namespace octile::io {

// How records become a model's tokens.
struct ExampleEncoding {
  std::shared_ptr<const TokenizerFolder> tokenizer;  // null if text is bytes
  std::vector<std::int32_t> end_tokens;              // any of these ends a text
  BadRecords bad_records = BadRecords::refuse;

  // The one that ends an answer or a document: the tokenizer's own, if it is among those.
  [[nodiscard]] std::optional<std::int32_t> end_token() const;
};

// Of a model's end tokens, drops those that its tokenizer lacks, and adds the tokenizer's own.
void reconcile_end_tokens(const TokenizerFolder& tokenizer, std::vector<std::int32_t>& end_tokens,
                          std::vector<std::string>& notices);

// Turns files and folders of records into a folder of prepared data, and returns its path.
using Preparer =
    std::function<std::string(const std::vector<std::string>& paths, const ExampleEncoding&)>;

}  // namespace octile::io
