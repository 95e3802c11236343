#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>

// In `transformers` 5, a tokenizer's class may keep only the vocabulary, merges and post-processor
// of tokenizer.json, and build the other stages itself.
namespace octile::io {

class TokenizerSettings;

struct TokenizerClass {
  std::string_view name;
  // The special tokens that it has unless the settings say otherwise, as a JSON object.
  std::string_view defaults = "{}";
  // Replaces sections of tokenizer.json. Null for the class that takes the file as it is.
  void (*rebuild)(const TokenizerSettings& settings, nlohmann::json& file) = nullptr;
  bool resets_special_tokens = false;  // it adds them once more, with no options

  static const TokenizerClass& plain();
  // The one that AutoTokenizer chooses. Rejects one that Octile lacks.
  static const TokenizerClass& choose(const TokenizerSettings& settings);
  // The one that it chooses for this model type whatever the settings name, if there is one.
  static const TokenizerClass* imposed_by(std::string_view model_type);
};

// Applies the setting `fix_mistral_regex` where `transformers` does, and says whether it did.
bool fix_mistral_regex(const TokenizerSettings& settings, nlohmann::json& file);

}  // namespace octile::io
