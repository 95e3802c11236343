#include "octile/runtime/io/tokenizer_folder.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "octile/compiler/support/error.h"
#include "octile/runtime/io/file.h"
#include "octile/runtime/io/json.h"

namespace octile::io {
namespace {

constexpr std::string_view kSettingsFile = "tokenizer_config.json";
constexpr std::array<std::string_view, 4> kCopiedFiles = {
    TokenizerFolder::kFile, "special_tokens_map.json", "chat_template.jinja",
    "generation_config.json"};
constexpr std::array<std::string_view, 2> kOlderForms = {"vocab.json", "tokenizer.model"};

std::string tokenizer_file_in(const std::string& folder) {
  std::string path = file_in(folder, TokenizerFolder::kFile);
  for (const std::string_view older : kOlderForms) {
    require(exists(path) || !exists(file_in(folder, older)),
            "'{}' has {} but no {}, the only form that Octile reads; download that too", folder,
            older, TokenizerFolder::kFile);
  }
  return path;
}

}  // namespace

bool TokenizerFolder::is_in(const std::string& folder) {
  const auto has = [&](std::string_view name) { return exists(file_in(folder, name)); };
  return has(kFile) || std::ranges::any_of(kOlderForms, has);
}

TokenizerFolder::TokenizerFolder(const std::string& folder)
    : path_(tokenizer_file_in(folder)), tokenizer_(path_) {
  for (const std::string_view name : kCopiedFiles) {
    const std::string path = file_in(folder, name);
    if (exists(path)) files_.emplace(name, MappedFile(path).text());
  }

  const std::string path = file_in(folder, kSettingsFile);
  Json settings = exists(path) ? read_json(path) : Json::object();
  require(settings.is_object(), "'{}' does not hold a JSON object", path);
  const Json named = settings.value("eos_token", Json("<|endoftext|>"));
  const Json spelling = named.is_object() ? named.value("content", Json()) : named;
  if (spelling.is_string()) end_token_ = tokenizer_.find(spelling.get<std::string>());
  // Left to itself, `transformers` takes these from the model's family, which may now be another.
  settings.emplace("tokenizer_class", "PreTrainedTokenizerFast");
  if (end_token_) settings.emplace("eos_token", Json(spelling));
  files_.emplace(kSettingsFile, to_text(settings, 2) + "\n");
}

bool TokenizerFolder::has_same_tokens(const TokenizerFolder& other) const {
  return files_.at(std::string(kFile)) == other.files_.at(std::string(kFile));
}

std::vector<std::string> TokenizerFolder::file_names() const {
  std::vector<std::string> names;
  names.reserve(files_.size());
  for (const auto& [name, contents] : files_) names.push_back(name);
  return names;
}

void TokenizerFolder::save(const std::string& folder) const {
  for (const auto& [name, contents] : files_) write_file(file_in(folder, name), contents);
}

}  // namespace octile::io
