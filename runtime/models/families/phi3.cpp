// Phi-3, Phi-3.5 and Phi-4: Mistral with fused tensors, and RoPE on part of each head.
#include "octile/runtime/models/families/decoder.h"

namespace octile::models {
namespace {

ModelSpec describe(HubConfig& config) {
  for (const char* key : {"attention_bias", "mlp_bias", "lm_head_bias"}) {
    config[key].require_one_of({"null", "false"});
  }
  config.ignore("full_attn_mod");
  config.ignore("interpolate_factor");
  config.note_dropout("resid_pdrop");
  config.note_dropout("embd_pdrop");

  ModelSpec model = gated_decoder(config);
  use_window(config, model);
  HubRope rope(config);
  rope.may_be_partial = true;
  rope.long_rope_aliases = {"su", "yarn"};
  if (rope.type() != "default" && rope.type() != "longrope")
    rope.parameters.reject("must be LongRoPE, the only scaling that Phi-3 has");
  use_rope(model, rope);
  return model;
}

}  // namespace

ModelFamily phi3_family() {
  TensorNames names = decoder_names();
  names.in_block["attention.qkv"] = {"self_attn.qkv_proj"};
  names.in_block["mlp.fc1"] = {"mlp.gate_up_proj"};
  return {.name = "phi3",
          .model_type = "phi3",
          .architecture = "Phi3ForCausalLM",
          .defaults = R"({"vocab_size": 32064, "hidden_size": 3072, "intermediate_size": 8192,
              "num_hidden_layers": 32, "num_attention_heads": 32, "hidden_act": "silu",
              "max_position_embeddings": 4096, "original_max_position_embeddings": 4096,
              "rms_norm_eps": 1e-5, "pad_token_id": 32000})",
          .describe = describe,
          .names = names};
}

}  // namespace octile::models
