#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "octile/runtime/io/json_view.h"
#include "octile/runtime/io/tokenizer/added_tokens.h"

namespace octile::io {

struct TokenizerClass;

// What a folder's other files say about its tokenizer.json, as `transformers` 5 reads them.
class TokenizerSettings {
 public:
  static constexpr std::string_view kFile = "tokenizer_config.json";
  // Older files, which count only if that one has no added_tokens_decoder.
  static constexpr std::string_view kSpecialTokensFile = "special_tokens_map.json";
  static constexpr std::string_view kAddedTokensFile = "added_tokens.json";

  explicit TokenizerSettings(const std::string& folder);

  // Null if no file has the key.
  [[nodiscard]] JsonView operator[](const std::string& key) const;
  [[nodiscard]] bool has(const std::string& key) const { return values_.contains(key); }
  // Of the special token under a key such as "eos_token".
  [[nodiscard]] std::optional<std::string> spelling(const std::string& key) const;
  // The keys of those, in the order in which their tokens are added.
  [[nodiscard]] std::vector<std::string> special_token_keys() const;

  // The model's config.json, which may be absent, and then is empty.
  [[nodiscard]] const JsonView& model() const { return model_; }
  [[nodiscard]] std::string model_type() const;

  // Makes a tokenizer.json, read from `path`, into the one that the class builds with these
  // settings. The settings gain the class's defaults.
  void apply(const TokenizerClass& type, nlohmann::json& file, const std::string& path);

 private:
  void read(const std::string& path);
  void add_own_token(const std::string& key, const JsonView& token);
  void set_defaults(const nlohmann::json& defaults, const std::string& path);
  [[nodiscard]] std::vector<AddedToken> special_tokens() const;
  // In the order of their ids. `in_file` are those of tokenizer.json.
  [[nodiscard]] std::vector<AddedToken> listed_tokens(const JsonView& in_file) const;

  std::string folder_;
  JsonView model_;
  std::map<std::string, JsonView> values_;
  std::vector<std::string> own_token_keys_;  // such as "image_token"
  std::vector<JsonView> extra_tokens_;       // special tokens that have no key
  bool lists_extra_tokens_ = false;
};

}  // namespace octile::io
