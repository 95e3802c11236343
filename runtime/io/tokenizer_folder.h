#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "octile/runtime/io/tokenizer.h"

namespace octile::io {

class TokenizerSettings;
struct TokenizerClass;

// A folder's tokenizer, as AutoTokenizer of `transformers` builds it, and a copy of the files that
// it comes from, so that they can go wherever the model is saved.
class TokenizerFolder {
 public:
  static constexpr std::string_view kFile = "tokenizer.json";

  // Whether it has a tokenizer in any form, even one that will be rejected.
  static bool is_in(const std::string& folder);
  explicit TokenizerFolder(const std::string& folder);

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] const Tokenizer& tokenizer() const { return *tokenizer_; }
  // The one that the settings name, or else GPT-2's.
  [[nodiscard]] std::optional<std::int32_t> end_token() const { return end_token_; }
  // Its source, or the JSON of a list of named ones. Empty if there is none.
  [[nodiscard]] std::string chat_template() const;
  [[nodiscard]] bool has_same_tokens(const TokenizerFolder& other) const;

  [[nodiscard]] std::vector<std::string> file_names() const;
  // The folder then gives the same ids, here and in `transformers`. Write any config.json first,
  // since a model type may impose a class of tokenizer.
  void save(const std::string& folder) const;

 private:
  void keep_files(const std::string& folder, const TokenizerSettings& settings);

  std::string path_;
  const TokenizerClass* class_;
  std::optional<Tokenizer> tokenizer_;  // absent only while it is built
  std::optional<std::int32_t> end_token_;
  // Contents by name: copies of the files, and what replaces some of them where the class is lost.
  std::map<std::string, std::string> files_, plain_files_;
};

}  // namespace octile::io
