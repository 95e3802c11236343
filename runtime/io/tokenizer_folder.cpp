#include "octile/runtime/io/tokenizer_folder.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "octile/compiler/support/error.h"
#include "octile/runtime/io/file.h"
#include "octile/runtime/io/json.h"
#include "octile/runtime/io/run_folder.h"
#include "octile/runtime/io/tokenizer/settings.h"
#include "octile/runtime/io/tokenizer/tokenizer_class.h"

namespace octile::io {
namespace {

const std::string kTokenizerFile(TokenizerFolder::kFile), kSettingsFile(TokenizerSettings::kFile);
constexpr const char* kTemplateFile = "chat_template.jinja";
constexpr std::array<std::string_view, 5> kCopiedFiles = {
    TokenizerFolder::kFile, TokenizerSettings::kSpecialTokensFile,
    TokenizerSettings::kAddedTokensFile, kTemplateFile, "generation_config.json"};
constexpr std::array<std::string_view, 3> kOtherForms = {"vocab.json", "tokenizer.model",
                                                         "tekken.json"};
constexpr const char* kVersionKey = "octile_format_version";
constexpr const char* kGpt2EndToken = "<|endoftext|>";

std::string tokenizer_file_in(const std::string& folder) {
  std::string path = file_in(folder, TokenizerFolder::kFile);
  for (const std::string_view other : kOtherForms) {
    require(exists(path) || !exists(file_in(folder, other)),
            "'{}' has {} but no {}, the only form that Octile reads; download that too", folder,
            other, TokenizerFolder::kFile);
  }
  return path;
}

// Octile's first release read tokenizer.json alone, so the models that it stored learnt that file's
// own ids. They are saved again as version 0.
bool predates_classes(const std::string& folder, const TokenizerSettings& settings) {
  if (settings.has(kVersionKey)) return settings[kVersionKey].integer(0, 1) == 0;
  return holds_checkpoint(folder) || exists(file_in(folder, "converted.json"));
}

std::string text_of(const Json& settings) { return to_text(settings, 2) + "\n"; }

}  // namespace

bool TokenizerFolder::is_in(const std::string& folder) {
  const auto has = [&](std::string_view name) { return exists(file_in(folder, name)); };
  return has(kFile) || std::ranges::any_of(kOtherForms, has);
}

TokenizerFolder::TokenizerFolder(const std::string& folder) : path_(tokenizer_file_in(folder)) {
  nlohmann::json file = JsonView::parse(path_);
  TokenizerSettings settings(folder);
  const bool is_old = predates_classes(folder, settings);
  class_ = is_old ? &TokenizerClass::plain() : &TokenizerClass::choose(settings);
  if (!is_old) settings.apply(*class_, file, path_);
  const bool is_patched = !is_old && fix_mistral_regex(settings, file);
  plain_files_[kTokenizerFile] = file.dump();
  tokenizer_.emplace(JsonView(std::move(file), path_),
                     !is_old && settings["split_special_tokens"].boolean(false));

  if (!settings.has("eos_token")) end_token_ = tokenizer_->find(kGpt2EndToken);
  if (const auto named = settings.spelling("eos_token")) end_token_ = tokenizer_->find(*named);

  keep_files(folder, settings);
  if (!is_patched) return;
  // The patch depends on the config.json beside it, and so is saved as part of the file.
  class_ = &TokenizerClass::plain();
  for (const auto& [name, contents] : plain_files_) files_[name] = contents;
}

void TokenizerFolder::keep_files(const std::string& folder, const TokenizerSettings& settings) {
  for (const std::string_view name : kCopiedFiles) {
    const std::string path = file_in(folder, name);
    if (exists(path)) files_.emplace(name, MappedFile(path).text());
  }

  const std::string path = file_in(folder, kSettingsFile);
  Json saved = exists(path) ? read_json(path) : Json::object();
  saved[kVersionKey] = predates_classes(folder, settings) ? 0 : 1;
  saved.erase("auto_map");  // the code that it names is not copied
  saved.erase("fix_mistral_regex");
  // Left to itself, `transformers` takes the class from the model's family, which may now be
  // another.
  saved["tokenizer_class"] = class_->name;
  // Beside other special tokens, one more could change their ids.
  const bool is_bare =
      !exists(path) && !exists(file_in(folder, TokenizerSettings::kSpecialTokensFile));
  if (is_bare && !settings.has("eos_token") && tokenizer_->is_added(kGpt2EndToken)) {
    saved["eos_token"] = kGpt2EndToken;
  }
  files_[kSettingsFile] = text_of(saved);

  // The rebuilt tokenizer.json has every added token, with its final options.
  saved["tokenizer_class"] = TokenizerClass::plain().name;
  saved["added_tokens_decoder"] = Json::object();
  for (const std::string& key : settings.special_token_keys()) saved[key] = *settings.spelling(key);
  plain_files_[kSettingsFile] = text_of(saved);
}

std::string TokenizerFolder::chat_template() const {
  if (files_.contains(kTemplateFile)) return files_.at(kTemplateFile);
  const Json given = parse_json(files_.at(kSettingsFile), kSettingsFile)["chat_template"];
  if (given.is_null()) return "";
  return given.is_string() ? given.get<std::string>() : to_text(given);
}

bool TokenizerFolder::has_same_tokens(const TokenizerFolder& other) const {
  return files_.at(kTokenizerFile) == other.files_.at(kTokenizerFile) ||
         plain_files_.at(kTokenizerFile) == other.plain_files_.at(kTokenizerFile);
}

std::vector<std::string> TokenizerFolder::file_names() const {
  std::vector<std::string> names;
  names.reserve(files_.size());
  for (const auto& [name, contents] : files_) names.push_back(name);
  return names;
}

void TokenizerFolder::save(const std::string& folder) const {
  const TokenizerClass* imposed =
      TokenizerClass::imposed_by(TokenizerSettings(folder).model_type());
  const bool loses_class = imposed != nullptr && imposed != class_;
  for (const auto& [name, copy] : files_) {
    std::string contents =
        loses_class && plain_files_.contains(name) ? plain_files_.at(name) : copy;
    if (name == kSettingsFile && loses_class && imposed != &TokenizerClass::plain()) {
      // Only an auto_map keeps that class from rebuilding the file, and it need name no code.
      Json settings = parse_json(contents, name);
      settings["auto_map"] = {{"AutoTokenizer", {nullptr, nullptr}}};
      contents = text_of(settings);
    }
    write_file(file_in(folder, name), contents);
  }
}

}  // namespace octile::io
