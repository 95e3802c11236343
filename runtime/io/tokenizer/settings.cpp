#include "octile/runtime/io/tokenizer/settings.h"

#include <algorithm>
#include <array>
#include <limits>
#include <nlohmann/json.hpp>
#include <set>

#include "octile/compiler/support/error.h"
#include "octile/compiler/support/text.h"
#include "octile/runtime/io/file.h"
#include "octile/runtime/io/json.h"
#include "octile/runtime/io/tokenizer/tokenizer_class.h"

namespace octile::io {
namespace {

using nlohmann::json;

constexpr int kMaxId = std::numeric_limits<int>::max();
constexpr std::array<std::string_view, 7> kStandardKeys = {
    "bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"};

JsonView view_if_present(const std::string& path) {
  return exists(path) ? JsonView(path) : JsonView(json::object(), path);
}

// Either a string, or an object with options.
AddedToken read_special_token(const JsonView& token) {
  if (token.is_text()) return {.content = token.text(), .special = true};
  return AddedToken::read(token, /*is_special=*/true);
}

// The added tokens of a tokenizer.json. A token has its id in the vocabulary, or else the next one,
// whatever id a file gives it.
class AddedTokenList {
 public:
  explicit AddedTokenList(const json& vocabulary)
      : vocabulary_(vocabulary), next_id_(vocabulary.size()) {}

  [[nodiscard]] bool has(const std::string& content) const { return places_.contains(content); }

  // One that is there already takes the new options, but stays special.
  void add(AddedToken token) {
    if (token.content.empty()) return;
    const auto [place, is_new] = places_.try_emplace(token.content, tokens_.size());
    if (is_new) {
      const auto known = vocabulary_.find(token.content);
      tokens_.emplace_back(token, known == vocabulary_.end() ? json(next_id_++) : *known);
    }
    AddedToken& kept = tokens_[place->second].first;
    token.special |= kept.special;
    kept = std::move(token);
  }

  [[nodiscard]] json to_json() const {
    json list = json::array();
    for (const auto& [token, id] : tokens_) {
      list.push_back({{"id", id},
                      {"content", token.content},
                      {"special", token.special},
                      {"normalized", token.normalized},
                      {"lstrip", token.lstrip},
                      {"rstrip", token.rstrip},
                      {"single_word", token.single_word}});
    }
    std::sort(list.begin(), list.end(),
              [](const json& a, const json& b) { return a["id"] < b["id"]; });
    return list;
  }

 private:
  const json& vocabulary_;
  std::size_t next_id_;
  std::vector<std::pair<AddedToken, json>> tokens_;  // with their ids
  std::map<std::string, std::size_t> places_;
};

}  // namespace

TokenizerSettings::TokenizerSettings(const std::string& folder)
    : folder_(folder), model_(view_if_present(file_in(folder, "config.json"))) {
  read(file_in(folder, kFile));
  if (!has("added_tokens_decoder")) read(file_in(folder, kSpecialTokensFile));

  (*this)["fast_tokenizer_files"].require_one_of({"null", "[]"});
  (*this)["init_inputs"].require_one_of({"null", "[]"});
  if ((*this)["clean_up_tokenization_spaces"].boolean(false)) {
    (*this)["clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"]
        .require_one_of({"null", "false"});
  }
}

// The order of the keys decides the ids of new tokens.
void TokenizerSettings::read(const std::string& path) {
  if (!exists(path)) return;
  const Json ordered = read_json(path);
  const JsonView file(json(ordered), path);
  for (const auto& [key, value] : ordered.items()) {
    values_.insert_or_assign(key, file[key]);
    if (key.ends_with("_token") && value.contains("content")) add_own_token(key, file[key]);
  }
  for (const auto& [key, value] : ordered.items()) {
    if (key.ends_with("_token") && value.is_string()) add_own_token(key, file[key]);
  }

  // The key's older name counts only where the newer is absent, and no file so far has a list.
  std::string key = "extra_special_tokens";
  if (!ordered.contains(key) && !lists_extra_tokens_) key = "additional_special_tokens";
  if (!ordered.contains(key)) return;
  if (ordered[key].is_object()) {
    for (const auto& entry : ordered[key].items())
      add_own_token(entry.key(), file[key][entry.key()]);
    return;
  }
  lists_extra_tokens_ = true;
  for (const JsonView& token : file[key].items()) extra_tokens_.push_back(token);
}

void TokenizerSettings::add_own_token(const std::string& key, const JsonView& token) {
  values_.insert_or_assign(key, token);
  if (std::ranges::count(kStandardKeys, key) + std::ranges::count(own_token_keys_, key) == 0) {
    own_token_keys_.push_back(key);
  }
}

void TokenizerSettings::set_defaults(const json& defaults, const std::string& path) {
  const JsonView view(defaults, path);
  for (const std::string& key : view.keys()) values_.emplace(key, view[key]);
}

JsonView TokenizerSettings::operator[](const std::string& key) const {
  return has(key) ? values_.at(key) : JsonView(json::object(), file_in(folder_, kFile))[key];
}

std::optional<std::string> TokenizerSettings::spelling(const std::string& key) const {
  const JsonView token = (*this)[key];
  if (token.is_null()) return std::nullopt;
  return read_special_token(token).content;
}

std::string TokenizerSettings::model_type() const {
  return model_["model_type"].is_text() ? model_["model_type"].text() : "";
}

std::vector<std::string> TokenizerSettings::special_token_keys() const {
  std::vector<std::string> keys(kStandardKeys.begin(), kStandardKeys.end());
  keys.insert(keys.end(), own_token_keys_.begin(), own_token_keys_.end());
  std::erase_if(keys, [&](const std::string& key) { return (*this)[key].is_null(); });
  return keys;
}

std::vector<AddedToken> TokenizerSettings::special_tokens() const {
  std::vector<AddedToken> tokens;
  const auto add = [&](const JsonView& value) {
    AddedToken token = read_special_token(value);
    if (std::ranges::find(tokens, token) == tokens.end()) tokens.push_back(std::move(token));
  };
  for (const std::string& key : special_token_keys()) add((*this)[key]);
  for (const JsonView& token : extra_tokens_) add(token);
  return tokens;
}

std::vector<AddedToken> TokenizerSettings::listed_tokens(const JsonView& in_file) const {
  std::set<std::string> named;
  for (const std::string& key : special_token_keys()) named.insert(*spelling(key));
  const auto read_token = [&](const JsonView& token) {
    return AddedToken::read(token, named.contains(token["content"].text()));
  };

  std::map<int, AddedToken> by_id;
  if (has("added_tokens_decoder")) {
    const JsonView tokens = (*this)["added_tokens_decoder"];
    const std::string what = fmt::format("'{}': each key of added_tokens_decoder", tokens.path());
    for (const std::string& id : tokens.keys()) {
      by_id[parse_integer(what, id, 0, kMaxId)] = read_token(tokens[id]);
    }
  } else {
    std::set<std::string> special;
    for (const AddedToken& token : special_tokens()) special.insert(token.content);
    const JsonView ids = view_if_present(file_in(folder_, kAddedTokensFile));
    for (const std::string& content : ids.keys()) {
      const bool is_special = special.contains(content);
      by_id[ids[content].integer(0, kMaxId)] = {content, is_special, /*normalized=*/!is_special};
    }
    for (const JsonView& token : in_file.items()) {
      by_id[token["id"].integer(0, kMaxId)] = read_token(token);
    }
  }
  std::vector<AddedToken> tokens;
  tokens.reserve(by_id.size());
  for (auto& [id, token] : by_id) tokens.push_back(std::move(token));
  return tokens;
}

void TokenizerSettings::apply(const TokenizerClass& type, json& file, const std::string& path) {
  require(file.contains("model") && file["model"].is_object(), "'{}' holds no model", path);
  const JsonView old({{"added_tokens", file["added_tokens"]}, {"padding", file["padding"]}}, path);
  set_defaults(json::parse(type.defaults), path);
  // A plain call neither pads nor truncates, but the token that a saved padding names is special.
  if (!old["padding"].is_null()) values_.emplace("pad_token", old["padding"]["pad_token"]);
  file["padding"] = file["truncation"] = nullptr;

  AddedTokenList added(file["model"]["vocab"]);
  if (type.rebuild != nullptr) {
    type.rebuild(*this, file);
  } else {
    for (const JsonView& token : old["added_tokens"].items()) added.add(AddedToken::read(token));
  }
  for (const AddedToken& token : listed_tokens(old["added_tokens"])) added.add(token);
  std::vector<AddedToken> special = special_tokens();
  if (type.resets_special_tokens) {
    for (AddedToken& token : special) token = {.content = token.content, .special = true};
  } else {
    std::erase_if(special, [&](const AddedToken& token) { return added.has(token.content); });
  }
  for (const AddedToken& token : special) added.add(token);
  file["added_tokens"] = added.to_json();
}

}  // namespace octile::io
