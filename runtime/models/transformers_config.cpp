#include "octile/runtime/models/transformers_config.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "octile/runtime/io/file.h"
#include "octile/runtime/io/json.h"

namespace octile::models {
namespace {

using io::JsonView;

constexpr int kLargestSize = 1 << 24;

// Keys that bear on neither the loss nor the scores.
bool is_idle(std::string_view key) {
  static const std::set<std::string_view> kIdle = {"bos_token_id",
                                                   "eos_token_id",
                                                   "pad_token_id",
                                                   "dtype",
                                                   "torch_dtype",
                                                   "use_cache",
                                                   "transformers_version",
                                                   "transformers.js_config",
                                                   "n_ctx",
                                                   "id2label",
                                                   "task_specific_params",
                                                   "reorder_and_upcast_attn",
                                                   "label2id",
                                                   "pretraining_tp",
                                                   "initializer_range",
                                                   "is_llama_config",
                                                   "gradient_checkpointing"};
  return kIdle.contains(key) || key.starts_with('_') || key.starts_with("summary_");
}

// Notes which keys were asked for.
class ConfigKeys {
 public:
  explicit ConfigKeys(const JsonView& file) : file_(file) {}

  JsonView operator[](const std::string& key) { return file_[*asked_.insert(key).first]; }
  // The first of the keys that is given.
  int size(std::initializer_list<const char*> keys, int absent) {
    std::optional<int> first;
    for (const char* key : keys) {
      if (!(*this)[key].is_null() && !first) first = file_[key].integer(1, kLargestSize);
    }
    return first.value_or(absent);
  }
  double real(const char* key, double most, double absent) {
    return (*this)[key].is_null() ? absent : file_[key].real(0, most);
  }

  [[nodiscard]] std::vector<std::string> unknown() const {
    std::vector<std::string> keys = file_.keys();
    std::erase_if(keys, [&](const std::string& key) {
      return asked_.contains(key) || is_idle(key) || file_[key].is_null();
    });
    return keys;
  }

 private:
  JsonView file_;
  std::set<std::string> asked_;
};

TransformersConfig read_gpt2(ConfigKeys& keys) {
  keys["architectures"].require_one_of({"null", R"(["GPT2LMHeadModel"])", R"(["GPT2Model"])"});
  keys["activation_function"].require_one_of(
      {"null", R"("gelu_new")", R"("gelu_pytorch_tanh")", R"("gelu_fast")"});
  keys["scale_attn_weights"].require_one_of({"null", "true"});
  keys["scale_attn_by_inverse_layer_idx"].require_one_of({"null", "false"});

  TransformersConfig config;
  GptConfig& model = config.model;
  model.vocabulary = keys.size({"vocab_size"}, 50257);
  model.positions = keys.size({"max_position_embeddings", "n_positions"}, 1024);
  model.width = keys.size({"hidden_size", "n_embd"}, 768);
  model.heads = keys.size({"num_attention_heads", "n_head"}, 12);
  model.layers = keys.size({"num_hidden_layers", "n_layer"}, 12);
  model.hidden = keys.size({"n_inner"}, 0);
  model.norm_epsilon = keys.real("layer_norm_epsilon", 1, 1e-5);
  model.tied_head = keys["tie_word_embeddings"].boolean(true);
  for (const char* key : {"attn_pdrop", "embd_pdrop", "resid_pdrop"}) {
    config.has_dropout |= keys.real(key, 1, 0.1) > 0;
  }
  return config;
}

// Newer files have all of this under rope_parameters, and older ones only the scaling.
Rotary read_rotary(ConfigKeys& keys, int positions) {
  constexpr double kLargest = 1e30;
  Rotary rotary;
  rotary.theta = keys.real("rope_theta", kLargest, rotary.theta);
  const JsonView newer = keys["rope_parameters"], older = keys["rope_scaling"];
  const JsonView& given = older.is_null() ? newer : older;
  if (given.is_null()) return rotary;

  const JsonView type = given[given["rope_type"].is_null() ? "type" : "rope_type"];
  type.require_one_of({"null", R"("default")", R"("llama3")"});
  given.require_keys_among({"rope_type", "type", "rope_theta", "partial_rotary_factor", "factor",
                            "low_freq_factor", "high_freq_factor",
                            "original_max_position_embeddings"});
  given["partial_rotary_factor"].require_one_of({"null", "1", "1.0"});
  if (!given["rope_theta"].is_null()) rotary.theta = given["rope_theta"].real(0, kLargest);
  if (type.is_null() || type.text() == "default") {
    given["factor"].require_one_of({"null", "1", "1.0"});
    return rotary;
  }
  rotary.factor = given["factor"].real(1, kLargest);
  rotary.low_frequency_factor = given["low_freq_factor"].real(0, kLargest);
  rotary.high_frequency_factor = given["high_freq_factor"].real(0, kLargest);
  const JsonView original = given["original_max_position_embeddings"];
  rotary.original_positions = original.is_null() ? positions : original.integer(1, kLargestSize);
  return rotary;
}

TransformersConfig read_llama(ConfigKeys& keys) {
  keys["architectures"].require_one_of({"null", R"(["LlamaForCausalLM"])", R"(["LlamaModel"])"});
  keys["hidden_act"].require_one_of({"null", R"("silu")", R"("swish")"});
  keys["partial_rotary_factor"].require_one_of({"null", "1", "1.0"});
  keys["sliding_window"].require_one_of({"null"});
  for (const char* key : {"attention_bias", "mlp_bias", "rope_interleaved"}) {
    keys[key].require_one_of({"null", "false"});
  }

  TransformersConfig config;
  GptConfig& model = config.model;
  model.family = Family::llama;
  model.vocabulary = keys.size({"vocab_size"}, 32000);
  model.positions = keys.size({"max_position_embeddings"}, 2048);
  model.width = keys.size({"hidden_size"}, 4096);
  model.heads = keys.size({"num_attention_heads"}, 32);
  model.kv_heads = keys.size({"num_key_value_heads"}, 0);
  model.head_size = keys.size({"head_dim"}, 0);
  model.layers = keys.size({"num_hidden_layers"}, 32);
  model.hidden = keys.size({"intermediate_size"}, 11008);
  model.norm_epsilon = keys.real("rms_norm_eps", 1, 1e-6);
  model.tied_head = keys["tie_word_embeddings"].boolean(false);
  model.rotary = read_rotary(keys, model.positions);
  config.has_dropout = keys.real("attention_dropout", 1, 0) > 0;
  return config;
}

io::Json gpt2_json(const GptConfig& config) {
  return {{"architectures", {"GPT2LMHeadModel"}},
          {"model_type", "gpt2"},
          {"activation_function", "gelu_new"},
          {"n_positions", config.positions},
          {"n_embd", config.width},
          {"n_head", config.heads},
          {"n_layer", config.layers},
          {"n_inner", config.hidden_size()},
          {"layer_norm_epsilon", io::shortest(config.norm_epsilon)},
          {"attn_pdrop", 0.0},
          {"embd_pdrop", 0.0},
          {"resid_pdrop", 0.0}};
}

// With the older keys for rotary positions, which every version reads.
io::Json llama_json(const GptConfig& config) {
  const Rotary& rotary = config.rotary;
  io::Json json = {{"architectures", {"LlamaForCausalLM"}},
                   {"model_type", "llama"},
                   {"hidden_act", "silu"},
                   {"max_position_embeddings", config.positions},
                   {"hidden_size", config.width},
                   {"num_attention_heads", config.heads},
                   {"num_key_value_heads", config.attention_heads().keys},
                   {"head_dim", config.attention_heads().size},
                   {"num_hidden_layers", config.layers},
                   {"intermediate_size", config.hidden_size()},
                   {"rms_norm_eps", io::shortest(config.norm_epsilon)},
                   {"rope_theta", rotary.theta}};
  if (rotary.original_positions == 0) return json;
  json["rope_scaling"] = {{"rope_type", "llama3"},
                          {"factor", rotary.factor},
                          {"low_freq_factor", rotary.low_frequency_factor},
                          {"high_freq_factor", rotary.high_frequency_factor},
                          {"original_max_position_embeddings", rotary.original_positions}};
  return json;
}

}  // namespace

TransformersConfig read_transformers_config(const JsonView& file) {
  ConfigKeys keys(file);
  keys["model_type"].require_one_of({R"("gpt2")", R"("llama")"});
  keys["add_cross_attention"].require_one_of({"null", "false"});
  keys["pruned_heads"].require_one_of({"null", "{}"});
  for (const char* key : {"quantization_config", "auto_map"}) keys[key].require_one_of({"null"});
  TransformersConfig config =
      file["model_type"].text() == "gpt2" ? read_gpt2(keys) : read_llama(keys);
  config.model.validate();
  config.unknown_keys = keys.unknown();
  return config;
}

std::vector<std::int32_t> read_end_tokens(const std::string& folder) {
  std::vector<std::int32_t> tokens;
  for (const std::string_view name : {std::string_view("generation_config.json"), kConfigFile}) {
    const std::string path = io::file_in(folder, name);
    if (!tokens.empty() || !io::exists(path)) continue;
    const JsonView ids = JsonView(path)["eos_token_id"];
    for (const JsonView& id : ids.is_null() || ids.is_list() ? ids.items() : std::vector{ids}) {
      tokens.push_back(id.integer(0, kLargestSize));
    }
  }
  return tokens;
}

bool has_transformers_form(const GptConfig& config) {
  const auto heads = config.attention_heads();
  const bool has_plain_heads =
      heads.keys == heads.queries && heads.queries * heads.size == config.width;
  return config.experts == 0 && (config.family == Family::llama || has_plain_heads);
}

std::string transformers_config_text(const GptConfig& config,
                                     const std::vector<std::int32_t>& end_tokens) {
  io::Json json = config.family == Family::gpt2 ? gpt2_json(config) : llama_json(config);
  json.update({{"vocab_size", config.vocabulary},
               {"tie_word_embeddings", config.tied_head},
               {"torch_dtype", "float32"},
               {"bos_token_id", nullptr},
               {"eos_token_id", nullptr}});
  if (end_tokens.size() == 1) json["eos_token_id"] = end_tokens.front();
  if (end_tokens.size() > 1) json["eos_token_id"] = end_tokens;
  return io::to_text(json, 2) + "\n";
}

}  // namespace octile::models
