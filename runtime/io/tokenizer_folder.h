#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "octile/runtime/io/tokenizer.h"

namespace octile::io {

// A folder's tokenizer, and a copy of the files that `transformers` reads with it, so that they can
// go wherever the model is saved.
class TokenizerFolder {
 public:
  static constexpr std::string_view kFile = "tokenizer.json";

  // Whether it has a tokenizer in any form, even one that will be rejected.
  static bool is_in(const std::string& folder);
  explicit TokenizerFolder(const std::string& folder);

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] const Tokenizer& tokenizer() const { return tokenizer_; }
  // The one that tokenizer_config.json names, or else GPT-2's.
  [[nodiscard]] std::optional<std::int32_t> end_token() const { return end_token_; }
  [[nodiscard]] bool has_same_tokens(const TokenizerFolder& other) const;

  [[nodiscard]] std::vector<std::string> file_names() const;
  void save(const std::string& folder) const;

 private:
  std::string path_;
  Tokenizer tokenizer_;
  std::optional<std::int32_t> end_token_;
  std::map<std::string, std::string> files_;  // their contents, by name
};

}  // namespace octile::io
