#include "octile/runtime/io/tokenizer/tokenizer_class.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "octile/runtime/io/tokenizer/settings.h"

namespace octile::io {
namespace {

using nlohmann::json;

constexpr std::string_view kSpaceMark = "\u2581";
constexpr std::string_view kQwen2Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*)"
    R"(|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kTekkenWords =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"(|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

json stage(std::string_view type, json options = json::object()) {
  options["type"] = type;
  return options;
}

json replace(std::string_view from, std::string_view to) {
  return stage("Replace", {{"pattern", {{"String", from}}}, {"content", to}});
}

json split(const char* kind, std::string_view pattern, std::string_view behavior) {
  return stage("Split",
               {{"pattern", {{kind, pattern}}}, {"behavior", behavior}, {"invert", false}});
}

json byte_level(bool add_prefix_space, bool use_regex) {
  return stage(
      "ByteLevel",
      {{"add_prefix_space", add_prefix_space}, {"trim_offsets", true}, {"use_regex", use_regex}});
}

json in_turn(json first, json second) {
  return stage("Sequence", {{"pretokenizers", json::array({std::move(first), std::move(second)})}});
}

void reset_model(json& file, bool byte_fallback) {
  file["model"].update({{"dropout", nullptr},
                        {"unk_token", nullptr},
                        {"continuing_subword_prefix", nullptr},
                        {"end_of_word_suffix", nullptr},
                        {"fuse_unk", byte_fallback},
                        {"byte_fallback", byte_fallback},
                        {"ignore_merges", false}});
}

void rebuild_gpt2(const TokenizerSettings& settings, json& file) {
  reset_model(file, /*byte_fallback=*/false);
  file["normalizer"] = nullptr;
  file["pre_tokenizer"] = byte_level(settings["add_prefix_space"].boolean(false), true);
  file["decoder"] = byte_level(true, true);
}

void rebuild_gpt_neox(const TokenizerSettings& settings, json& file) {
  rebuild_gpt2(settings, file);
  file["normalizer"] = stage("NFC");
  file["post_processor"] = nullptr;
}

void rebuild_qwen2(const TokenizerSettings& settings, json& file) {
  rebuild_gpt2(settings, file);
  file["normalizer"] = stage("NFC");
  file["pre_tokenizer"] = in_turn(split("Regex", kQwen2Words, "Isolated"),
                                  byte_level(settings["add_prefix_space"].boolean(false), false));
}

void rebuild_sentencepiece(json& file) {
  reset_model(file, /*byte_fallback=*/true);
  const json decoders = {replace(kSpaceMark, " "), stage("ByteFallback"), stage("Fuse")};
  file["decoder"] = stage("Sequence", {{"decoders", decoders}});
}

void rebuild_llama(const TokenizerSettings& settings, json& file) {
  rebuild_sentencepiece(file);
  const char* scheme = "never";
  if (settings["add_prefix_space"].boolean(true)) {
    scheme = settings["legacy"].boolean(false) ? "always" : "first";
    file["decoder"]["decoders"] += stage("Strip", {{"content", " "}, {"start", 1}, {"stop", 0}});
  }
  file["normalizer"] = nullptr;
  file["pre_tokenizer"] = stage(
      "Metaspace", {{"replacement", kSpaceMark}, {"prepend_scheme", scheme}, {"split", false}});
}

void rebuild_gemma(const TokenizerSettings& settings, json& file) {
  rebuild_sentencepiece(file);
  file["model"]["unk_token"] = settings.spelling("unk_token").value_or("None");  // as Python has it
  file["normalizer"] = replace(" ", kSpaceMark);
  file["pre_tokenizer"] = split("String", " ", "MergedWithPrevious");
}

constexpr TokenizerClass kPlain{"PreTrainedTokenizerFast"};
constexpr TokenizerClass kGpt2{"GPT2Tokenizer",
                               R"({"bos_token": "<|endoftext|>", "eos_token": "<|endoftext|>",
                                   "unk_token": "<|endoftext|>", "pad_token": null})",
                               rebuild_gpt2};
constexpr TokenizerClass kGptNeox{"GPTNeoXTokenizer",
                                  R"({"bos_token": "<|endoftext|>", "eos_token": "<|endoftext|>",
                                      "unk_token": "<|endoftext|>", "pad_token": "<|padding|>"})",
                                  rebuild_gpt_neox};
constexpr TokenizerClass kQwen2{"Qwen2Tokenizer",
                                R"({"eos_token": "<|endoftext|>", "unk_token": "<|endoftext|>",
                                    "pad_token": "<|endoftext|>"})",
                                rebuild_qwen2, /*resets_special_tokens=*/true};
constexpr TokenizerClass kLlama{
    "LlamaTokenizer", R"({"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"})",
    rebuild_llama};
constexpr TokenizerClass kGemma{"GemmaTokenizer",
                                R"({"bos_token": "<bos>", "eos_token": "<eos>",
                                    "unk_token": "<unk>", "pad_token": "<pad>",
                                    "mask_token": "<mask>"})",
                                rebuild_gemma};

// The model types that have a class of their own in `transformers`. Others have the plain one,
// unless the settings name another.
struct Registration {
  std::string_view model_type;
  const TokenizerClass* tokenizer;
  bool is_imposed = false;
};
constexpr auto kRegistrations = std::to_array<Registration>({
    {"gemma", &kGemma},
    {"gemma2", &kGemma},
    {"gemma3", &kGemma},
    {"gemma3_text", &kGemma},
    {"gpt2", &kGpt2},
    {"gpt_neox", &kGptNeox},
    {"granite", &kPlain, true},
    {"ministral", &kPlain, true},
    {"mistral", &kPlain, true},
    {"mixtral", &kPlain, true},
    {"olmo2", &kPlain, true},
    {"phi3", &kPlain, true},
    {"qwen2", &kQwen2, true},
    {"qwen2_moe", &kQwen2},
    {"qwen3", &kQwen2},
    {"qwen3_moe", &kQwen2},
});

Registration registration_of(std::string_view model_type) {
  const auto* found = std::ranges::find(kRegistrations, model_type, &Registration::model_type);
  return found == kRegistrations.end() ? Registration{model_type, &kPlain} : *found;
}

const TokenizerClass& class_named(const JsonView& value) {
  std::string_view name = value.text();
  if (name.ends_with("Fast")) name.remove_suffix(4);
  for (const TokenizerClass* known : {&kGemma, &kGpt2, &kGptNeox, &kLlama, &kQwen2}) {
    if (known->name == name) return *known;
  }
  for (const char* alias :
       {"TokenizersBackend", "PreTrainedTokenizer", "PythonBackend", "BloomTokenizer"}) {
    if (name == alias) return kPlain;
  }
  value.reject("is \"" + value.text() +
               "\", which Octile lacks; \"PreTrainedTokenizerFast\" takes tokenizer.json as it is");
}

}  // namespace

const TokenizerClass& TokenizerClass::plain() { return kPlain; }

const TokenizerClass* TokenizerClass::imposed_by(std::string_view model_type) {
  const Registration registration = registration_of(model_type);
  return registration.is_imposed ? registration.tokenizer : nullptr;
}

const TokenizerClass& TokenizerClass::choose(const TokenizerSettings& settings) {
  const Registration registration = registration_of(settings.model_type());
  // The folder's own code is never run, but naming any lifts what the model type imposes.
  const JsonView code = settings["auto_map"];
  const bool names_code = code.is_list() || !code["AutoTokenizer"].is_null();
  if (registration.is_imposed && !names_code) return *registration.tokenizer;
  for (const JsonView& name : {settings["tokenizer_class"], settings.model()["tokenizer_class"]}) {
    if (!name.is_null()) return class_named(name);
  }
  return *registration.tokenizer;
}

bool fix_mistral_regex(const TokenizerSettings& settings, json& file) {
  constexpr std::size_t kLeastTokens = 100001;
  json& stages = file["pre_tokenizer"];
  if (!settings["fix_mistral_regex"].boolean(false) || settings.model_type().empty() ||
      !stages.is_object() || file["model"]["vocab"].size() < kLeastTokens) {
    return false;
  }
  if (const JsonView version = settings.model()["transformers_version"]; !version.is_null()) {
    const bool is_mistral = settings.model_type().find("istral") != std::string::npos;
    if (!is_mistral || std::strtol(version.text().c_str(), nullptr, 10) >= 5) return false;
  }
  const json words = split("Regex", kTekkenWords, "Isolated");
  if (stages.contains("pretokenizers") && stages["pretokenizers"].is_array()) {
    stages["pretokenizers"][0] = words;
  } else {
    stages = in_turn(words, stages["type"] == "Metaspace" ? byte_level(false, false) : stages);
  }
  return true;
}

}  // namespace octile::io
