// Qwen2 and Qwen2.5: Llama with biases on Q, K and V, and perhaps windows in the upper blocks.
#include "octile/runtime/models/families/qwen.h"

namespace octile::models {

ModelSpec describe_qwen2(HubConfig& config) {
  ModelSpec model = rope_decoder(config);
  for (BlockSpec& block : model.blocks) block.attention.qkv_bias = true;

  const io::JsonView full_blocks = config["max_window_layers"];
  const std::vector<bool> sliding = sliding_blocks(config, model, [&](int block) {
    return full_blocks.is_null() || block >= full_blocks.integer(0, HubConfig::kLargestSize);
  });
  config.ignore("sliding_window");
  if (config.flag("use_sliding_window")) use_window(config, model, sliding);
  config["use_mrope"].require_one_of({"null", "false"});
  return model;
}

ModelFamily qwen2_family() {
  return {.name = "qwen2",
          .model_type = "qwen2",
          .architecture = "Qwen2ForCausalLM",
          .defaults = R"({"vocab_size": 151936, "hidden_size": 4096, "intermediate_size": 22016,
              "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 32,
              "hidden_act": "silu", "max_position_embeddings": 32768, "rms_norm_eps": 1e-6,
              "sliding_window": 4096, "max_window_layers": 28})",
          .describe = describe_qwen2,
          .names = decoder_names()};
}

}  // namespace octile::models
