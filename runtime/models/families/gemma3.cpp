// Gemma 3's text models: Gemma 2 with QK norm, and another RoPE in the blocks that have a window.
#include "octile/runtime/models/families/gemma.h"

namespace octile::models {
namespace {

ModelSpec describe(HubConfig& config) {
  ModelSpec model = gemma_decoder(config);
  config.ignore("attn_logit_softcapping");

  const int period = config.size("sliding_window_pattern");
  const std::vector<bool> sliding =
      sliding_blocks(config, model, [&](int block) { return (block + 1) % period != 0; });
  use_window(config, model, sliding);

  // Newer files have parameters for each type of layer. The older scaling is for full attention.
  const io::JsonView by_type = config["rope_parameters"];
  if (!by_type.is_null()) by_type.require_keys_among({"full_attention", "sliding_attention"});
  HubRope global(config), local(config);
  if (config["rope_scaling"].is_null()) {
    global.parameters = by_type["full_attention"];
  } else if (!by_type["full_attention"]["rope_theta"].is_null()) {
    global.outer_theta = by_type["full_attention"]["rope_theta"];
  }
  local.parameters = by_type["sliding_attention"];
  local.outer_theta = config["rope_local_base_freq"];

  for (int block = 0; block < sliding.size(); ++block) {
    AttentionSpec& attention = model.blocks[block].attention;
    attention.rope = (sliding[block] ? local : global).spec(attention.heads.size);
    attention.qk_norm = QkNorm::per_head;
  }
  return model;
}

}  // namespace

ModelFamily gemma3_family() {
  const ModelFamily gemma2 = gemma2_family();
  return {.name = "gemma3",
          .model_type = "gemma3_text",
          .architecture = "Gemma3ForCausalLM",
          .defaults = R"({"vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216,
              "num_hidden_layers": 26, "num_attention_heads": 8, "num_key_value_heads": 4,
              "head_dim": 256, "hidden_activation": "gelu_pytorch_tanh",
              "max_position_embeddings": 131072, "rms_norm_eps": 1e-6, "pad_token_id": 0,
              "tie_word_embeddings": true, "query_pre_attn_scalar": 256, "sliding_window": 4096,
              "sliding_window_pattern": 6, "rope_theta": 1e6, "rope_local_base_freq": 1e4})",
          .describe = describe,
          .names = gemma2.names,
          .from_settings = gemma2.from_settings};
}

}  // namespace octile::models
