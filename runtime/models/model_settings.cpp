#include "octile/runtime/models/model_settings.h"

#include <fmt/format.h>

#include <algorithm>

#include "octile/compiler/support/error.h"
#include "octile/runtime/models/hub_model.h"

namespace octile::models {
namespace {

constexpr const char* kHubKey = "hub_config";

// With the older keys for RoPE, which every version of `transformers` reads.
io::Json usual_keys(const ModelSettings& settings) {
  const Rotary& rotary = settings.rotary;
  io::Json config = {{"max_position_embeddings", settings.positions},
                     {"hidden_size", settings.width},
                     {"num_attention_heads", settings.heads},
                     {"num_key_value_heads", settings.attention_heads().keys},
                     {"head_dim", settings.attention_heads().size},
                     {"num_hidden_layers", settings.layers},
                     {"intermediate_size", settings.hidden_size()},
                     {"rms_norm_eps", io::shortest(settings.norm_epsilon)},
                     {"rope_theta", rotary.theta}};
  if (rotary.original_positions == 0) return config;
  config["rope_scaling"] = {{"rope_type", "llama3"},
                            {"factor", rotary.factor},
                            {"low_freq_factor", rotary.low_frequency_factor},
                            {"high_freq_factor", rotary.high_frequency_factor},
                            {"original_max_position_embeddings", rotary.original_positions}};
  return config;
}

}  // namespace

ModelSettings ModelSettings::of(const io::Json& config, const std::string& source) {
  const HubModel hub = describe_hub_model(io::JsonView(config, source));
  const ModelSpec& spec = hub.spec;
  // The first block with experts stands for them all, or else the first block.
  const BlockSpec& block = *std::ranges::max_element(
      spec.blocks, {}, [](const BlockSpec& one) { return one.mlp.experts.count; });
  const AttentionHeads heads = block.attention.heads;
  return {.vocabulary = spec.vocabulary,
          .positions = spec.positions,
          .width = spec.width,
          .heads = heads.queries,
          .layers = static_cast<int>(spec.blocks.size()),
          .tied_head = spec.tied_head,
          .experts = block.mlp.experts.count,
          .top_k = block.mlp.experts.top_k,
          .hidden = block.mlp.hidden,
          .kv_heads = heads.keys,
          .head_size = heads.size,
          .norm_epsilon = spec.style.norm_epsilon,
          .rotary = hub.rotary,
          .family = hub.family->name,
          .hub_config = config};
}

ModelSpec ModelSettings::spec() const {
  if (has_whole_hub_config()) return describe_hub_model(io::JsonView(hub_config, kHubKey)).spec;

  sizes().validate();
  if (!has_hub_form()) {
    require(hub_config.is_null(), "\"{}\" needs a model that transformers has", kHubKey);
    return sizes().spec();
  }
  // Other settings follow from these, and would not follow a change here.
  for (const char* key : {"vocab_size", "max_position_embeddings", "hidden_size",
                          "num_attention_heads", "n_positions", "n_embd", "n_head"}) {
    require(!hub_config.contains(key),
            "\"{}\" cannot set {}; use the keys vocabulary, context, width and heads", kHubKey,
            key);
  }
  const HubModel hub = describe_hub_model(io::JsonView(to_hub_config(), kHubKey));
  require(hub.unknown_keys.empty(), "the {} family has no use for these keys of \"{}\": {}", family,
          kHubKey, some_of(hub.unknown_keys));
  require(experts == 0 || hub.spec.has_experts(),
          "the {} family has no experts; gpt2, mixtral and qwen3_moe can have them", family);
  return hub.spec;
}

// Only Octile's GPT-2 can have experts, or heads of other kinds.
bool ModelSettings::has_hub_form() const {
  const AttentionHeads all = attention_heads();
  return family != "gpt2" ||
         (experts == 0 && all.keys == all.queries && all.query_columns() == width);
}

io::Json ModelSettings::to_hub_config() const {
  const ModelFamily& kind = model_family();
  io::Json config = hub_config;
  if (!has_whole_hub_config()) {
    config = usual_keys(*this);
    if (kind.from_settings != nullptr) kind.from_settings(*this, config);
    // Left out, the special tokens would be those of the family's own tokenizer.
    config.update({{"model_type", kind.model_type},
                   {"vocab_size", vocabulary},
                   {"tie_word_embeddings", tied_head},
                   {"bos_token_id", nullptr},
                   {"pad_token_id", nullptr}});
    if (!hub_config.is_null()) config.update(hub_config);
  }
  config["architectures"] = {kind.architecture};
  return config;
}

GptConfig ModelSettings::sizes() const {
  const bool is_gpt2 = family == "gpt2";
  return {.vocabulary = vocabulary,
          .positions = positions,
          .width = width,
          .heads = heads,
          .layers = layers,
          .tied_head = tied_head,
          .experts = is_gpt2 ? experts : 0,
          .top_k = top_k,
          .family = is_gpt2 ? Family::gpt2 : Family::llama,
          .hidden = hidden,
          .kv_heads = kv_heads,
          .head_size = head_size,
          .norm_epsilon = norm_epsilon,
          .rotary = rotary};
}

io::Bindings ModelSettings::bind() {
  using namespace io::codec;
  io::Codec any_family = choice(family, family_names());
  any_family.value = "NAME";
  return {
      {"family", any_family,
       fmt::format("The kind of layers: {} (gpt2)", fmt::join(family_names(), ", "))},
      {"vocabulary", integer(vocabulary, 2, 1 << 24)},
      {"context", integer(positions, 1, 1 << 24)},
      {"width", integer(width, 1, 1 << 20)},
      {"heads", integer(heads, 1, 1 << 16)},
      {"kv_heads", integer(kv_heads, 0, 1 << 16)},
      {"head_size", integer(head_size, 0, 1 << 20)},
      {"hidden", integer(hidden, 0, 1 << 22)},
      {"layers", integer(layers, 1, HubConfig::kMostLayers)},
      {"tied_head", toggle(tied_head)},
      {"norm_epsilon", real(norm_epsilon, 0, 1)},
      {"rope_theta", real(rotary.theta, 0, 1e30)},
      {"rope_factor", real(rotary.factor, 1, 1e30)},
      {"rope_low_frequency_factor", real(rotary.low_frequency_factor, 0, 1e30)},
      {"rope_high_frequency_factor", real(rotary.high_frequency_factor, 0, 1e30)},
      {"rope_original_context", integer(rotary.original_positions, 0, 1 << 24)},
      {"experts", integer(experts, 0, 1 << 16), "Make each MLP a mixture of this many (0)"},
      {"top_k", integer(top_k, 1, 1 << 16), "Experts that each token goes to (2)"},
      {kHubKey, object(hub_config)},
  };
}

}  // namespace octile::models
