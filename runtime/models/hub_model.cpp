#include "octile/runtime/models/hub_model.h"

#include <fmt/format.h>
#include <strings.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "octile/runtime/io/file.h"
#include "octile/runtime/models/hub_rope.h"

namespace octile::models {
namespace {

using io::JsonView;

// The language model, or the same without its head, which a tied head makes whole.
void require_architecture(HubConfig& config, const ModelFamily& family) {
  const std::string& whole = family.architecture;
  const std::string stem = whole.substr(0, std::min(whole.find("For"), whole.find("LMHead")));
  for (const JsonView& name : config["architectures"].items()) {
    // Early folders say "LLaMAForCausalLM".
    const auto is_spelling_of = [&](const std::string& own) {
      return strcasecmp(name.text().c_str(), own.c_str()) == 0;
    };
    if (is_spelling_of(whole) || is_spelling_of(stem + "Model") ||
        is_spelling_of(stem + "TextModel"))
      continue;
    name.require_one_of({fmt::format(R"("{}")", whole)});
  }
  // Some folders bring a copy of the family's own code. Other code may compute anything.
  const JsonView code = config["auto_map"]["AutoModelForCausalLM"];
  if (!code.is_null() && !code.text().ends_with("." + whole))
    code.reject(fmt::format("names a class other than {}, and Octile runs no such code", whole));
}

// There, the shares of a token's `top_k` choices add up to `top_k`.
float balance_weight(HubConfig& config, const ModelSpec& spec) {
  const JsonView weight = config["router_aux_loss_coef"];
  if (!config.flag("output_router_logits") || !spec.has_experts() || weight.is_null()) return 0;
  return weight.real(0, 1) * config.size("num_experts_per_tok");
}

}  // namespace

std::string some_of(const std::vector<std::string>& names) {
  constexpr std::size_t kShown = 6, kLongest = 80;
  std::vector<std::string> shown;
  for (const std::string& name : std::span(names).first(std::min(kShown, names.size()))) {
    const std::string quoted = io::to_text(name.substr(0, kLongest));  // escapes control codes
    shown.push_back(quoted.substr(1, quoted.size() - 2));
  }
  const std::string list = fmt::format("{}", fmt::join(shown, ", "));
  return names.size() > kShown ? fmt::format("{} and {} more", list, names.size() - kShown) : list;
}

std::vector<std::string> HubModel::notices(const std::string& path) const {
  if (unknown_keys.empty()) return {};
  return {fmt::format("Octile does not know these keys of '{}', and runs without them: {}", path,
                      some_of(unknown_keys))};
}

HubModel describe_hub_model(const JsonView& file) {
  const ModelFamily& family = family_of(file);
  HubConfig config(file, JsonView(io::Json::parse(family.defaults), family.name));
  config.ignore("model_type");
  require_architecture(config, family);
  for (const char* key : {"add_cross_attention", "is_encoder_decoder"}) {
    config[key].require_one_of({"null", "false"});
  }
  config["is_causal"].require_one_of({"null", "true"});
  config["pruned_heads"].require_one_of({"null", "{}"});
  config["per_layer_config"].require_one_of({"null", "{}"});
  for (const char* key : {"attention_chunk_size", "quantization_config", "transformers_weights"}) {
    config[key].require_one_of({"null"});
  }

  HubModel model{&family, family.describe(config)};
  const JsonView deviation = config["initializer_range"];
  if (!deviation.is_null()) model.spec.style.initial_deviation = deviation.real(0, 1e3);
  model.spec.validate();
  if (!model.spec.position_embedding && model.spec.blocks.front().attention.rope) {
    HubRope rope(config);
    rope.long_rope_aliases = {"su"};
    model.rotary = rope.rotary();
  }
  model.balance_weight = balance_weight(config, model.spec);
  model.has_dropout = config.has_dropout();
  model.unknown_keys = config.unknown_keys();
  return model;
}

io::Json read_hub_config(const std::string& path) {
  const JsonView file(path);
  const JsonView type = file["model_type"];
  const bool holds_text_model =
      !file["text_config"].is_null() && std::ranges::any_of(families(), [&](const auto& family) {
        return type.text() + "_text" == family.model_type;
      });
  if (!holds_text_model) return file.to_json();

  io::Json text = file["text_config"].to_json();
  // The whole model has a head of its own, which does not cap its logits.
  for (const char* key : {"architectures", "final_logit_softcapping"}) text.erase(key);
  text.update({{"model_type", type.text() + "_text"},
               {"tie_word_embeddings", file["tie_word_embeddings"].boolean(true)}});
  if (const JsonView quantization = file["quantization_config"]; !quantization.is_null())
    text["quantization_config"] = quantization.to_json();
  return text;
}

std::vector<std::int32_t> read_end_tokens(const std::string& folder) {
  std::vector<std::int32_t> tokens;
  for (const std::string_view name : {kGenerationFile, kConfigFile}) {
    const std::string path = io::file_in(folder, name);
    if (!tokens.empty() || !io::exists(path)) continue;
    const JsonView ids = JsonView(path)["eos_token_id"];
    for (const JsonView& id : ids.is_null() || ids.is_list() ? ids.items() : std::vector{ids}) {
      tokens.push_back(id.integer(0, HubConfig::kLargestSize));
    }
  }
  return tokens;
}

std::vector<std::string> unused_generation_keys(const std::string& folder) {
  // With the values that leave greedy output as it is.
  static const io::Json kNeutral = {{"bad_words_ids", nullptr},
                                    {"begin_suppress_tokens", nullptr},
                                    {"do_sample", false},
                                    {"forced_bos_token_id", nullptr},
                                    {"forced_eos_token_id", nullptr},
                                    {"guidance_scale", 1},
                                    {"min_length", 0},
                                    {"min_new_tokens", 0},
                                    {"no_repeat_ngram_size", 0},
                                    {"num_beams", 1},
                                    {"penalty_alpha", 0},
                                    {"repetition_penalty", 1},
                                    {"sequence_bias", nullptr},
                                    {"stop_strings", nullptr},
                                    {"suppress_tokens", nullptr}};
  const std::string path = io::file_in(folder, kGenerationFile);
  if (!io::exists(path)) return {};
  const JsonView file(path);
  std::vector<std::string> keys;
  for (const auto& item : kNeutral.items()) {
    const JsonView given = file[item.key()];
    if (!given.is_null() && given.to_json() != item.value()) keys.push_back(item.key());
  }
  return keys;
}

std::string hub_config_text(io::Json config, const std::vector<std::int32_t>& end_tokens) {
  // The code that `auto_map` names is not copied.
  for (const char* key : {"auto_map", "dtype", "_name_or_path"}) config.erase(key);
  config.update({{"torch_dtype", "float32"}, {"eos_token_id", nullptr}});
  if (end_tokens.size() == 1) config["eos_token_id"] = end_tokens.front();
  if (end_tokens.size() > 1) config["eos_token_id"] = end_tokens;
  return io::to_text(config, 2) + "\n";
}

}  // namespace octile::models
