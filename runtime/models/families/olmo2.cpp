// OLMo 2: Llama with its norms after the sublayers, and a norm over all of Q and over all of K.
#include "octile/runtime/models/families/decoder.h"

namespace octile::models {
namespace {

ModelSpec describe(HubConfig& config) {
  ModelSpec model = rope_decoder(config);
  read_attention_bias(config, model);
  for (BlockSpec& block : model.blocks) {
    block.attention.qk_norm = QkNorm::across_heads;
    block.residual = {.pre_norm = false, .post_norm = true};
  }
  return model;
}

}  // namespace

ModelFamily olmo2_family() {
  TensorNames names = decoder_names();
  names.in_block["attention.post_norm"] = {"post_attention_layernorm"};
  names.in_block["mlp.post_norm"] = {"post_feedforward_layernorm"};
  return {.name = "olmo2",
          .model_type = "olmo2",
          .architecture = "Olmo2ForCausalLM",
          .defaults = R"({"vocab_size": 50304, "hidden_size": 4096, "intermediate_size": 11008,
              "num_hidden_layers": 32, "num_attention_heads": 32, "hidden_act": "silu",
              "max_position_embeddings": 2048, "rms_norm_eps": 1e-5, "pad_token_id": 1})",
          .describe = describe,
          .names = names};
}

}  // namespace octile::models
