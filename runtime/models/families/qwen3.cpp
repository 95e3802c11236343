// Qwen3: Qwen2 with a norm on each head of Q and K, and no biases unless they are asked for.
#include "octile/runtime/models/families/qwen.h"

namespace octile::models {

ModelSpec describe_qwen3(HubConfig& config) {
  ModelSpec model = describe_qwen2(config);
  read_attention_bias(config, model);
  for (BlockSpec& block : model.blocks) block.attention.qk_norm = QkNorm::per_head;
  return model;
}

ModelFamily qwen3_family() {
  return {.name = "qwen3",
          .model_type = "qwen3",
          .architecture = "Qwen3ForCausalLM",
          .defaults = R"({"vocab_size": 151936, "hidden_size": 4096, "intermediate_size": 22016,
              "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 32,
              "head_dim": 128, "hidden_act": "silu", "max_position_embeddings": 32768,
              "rms_norm_eps": 1e-6, "sliding_window": 4096, "max_window_layers": 28})",
          .describe = describe_qwen3,
          .names = decoder_names()};
}

}  // namespace octile::models
