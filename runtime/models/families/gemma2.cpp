// Gemma 2: GeGLU, norms before and after each sublayer, soft caps, and a window in every other
// block.
#include <cmath>

#include "octile/runtime/models/families/gemma.h"
#include "octile/runtime/models/model_settings.h"

namespace octile::models {
namespace {

ModelSpec describe(HubConfig& config) {
  ModelSpec model = gemma_decoder(config);
  use_rope(model, HubRope(config));
  use_window(config, model,
             sliding_blocks(config, model, [](int block) { return block % 2 == 0; }));
  for (BlockSpec& block : model.blocks) {
    block.attention.options.soft_cap = config.positive("attn_logit_softcapping", 0);
  }
  return model;
}

void from_settings(const ModelSettings& settings, io::Json& config) {
  config["query_pre_attn_scalar"] = settings.attention_heads().size;
}

}  // namespace

ModelSpec gemma_decoder(HubConfig& config) {
  config["use_bidirectional_attention"].require_one_of({"null", "false"});
  config.ignore("hidden_act");
  config.ignore("sliding_window_size");

  ModelSpec model = gated_decoder(config, "hidden_activation");
  read_attention_bias(config, model);
  model.embedding_scale = std::sqrt(model.width);
  model.logits.soft_cap = config.positive("final_logit_softcapping", 0);
  for (BlockSpec& block : model.blocks) {
    block.attention.options.scale = 1 / std::sqrt(config.positive("query_pre_attn_scalar"));
    block.residual.post_norm = true;
  }
  return model;
}

ModelFamily gemma2_family() {
  TensorNames names = decoder_names();
  names.in_block["attention.post_norm"] = {"post_attention_layernorm"};
  names.in_block["mlp.norm"] = {"pre_feedforward_layernorm"};
  names.in_block["mlp.post_norm"] = {"post_feedforward_layernorm"};
  names.gain_offset = 1;
  return {.name = "gemma2",
          .model_type = "gemma2",
          .architecture = "Gemma2ForCausalLM",
          .defaults = R"({"vocab_size": 256000, "hidden_size": 2304, "intermediate_size": 9216,
              "num_hidden_layers": 26, "num_attention_heads": 8, "num_key_value_heads": 4,
              "head_dim": 256, "hidden_activation": "gelu_pytorch_tanh",
              "max_position_embeddings": 8192, "rms_norm_eps": 1e-6, "pad_token_id": 0,
              "tie_word_embeddings": true, "query_pre_attn_scalar": 256, "sliding_window": 4096,
              "final_logit_softcapping": 30, "attn_logit_softcapping": 50})",
          .describe = describe,
          .names = names,
          .from_settings = from_settings};
}

}  // namespace octile::models
