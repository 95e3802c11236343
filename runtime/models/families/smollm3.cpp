// SmolLM3: Llama with no RoPE in some blocks, which may have a window instead.
#include "octile/runtime/models/families/decoder.h"

namespace octile::models {
namespace {

ModelSpec describe(HubConfig& config) {
  ModelSpec model = rope_decoder(config);
  read_attention_bias(config, model);
  read_mlp_bias(config, model);
  config.ignore("max_window_layers");

  // Despite the key's name, an entry of 1 means that the block has RoPE.
  const std::vector<io::JsonView> has_rope = config["no_rope_layers"].items();
  if (!has_rope.empty() && has_rope.size() < model.blocks.size())
    config["no_rope_layers"].reject("must have an entry for each layer");
  const int period = config.size("no_rope_layer_interval");
  for (int block = 0; block < model.blocks.size(); ++block) {
    if (has_rope.empty() ? (block + 1) % period == 0 : has_rope[block].integer(0, 1) == 0)
      model.blocks[block].attention.rope.reset();
  }

  const bool has_windows = config.flag("use_sliding_window");
  use_window(config, model, sliding_blocks(config, model, [&](int block) {
               return has_windows && !model.blocks[block].attention.rope;
             }));
  return model;
}

}  // namespace

ModelFamily smollm3_family() {
  return {.name = "smollm3",
          .model_type = "smollm3",
          .architecture = "SmolLM3ForCausalLM",
          .defaults = R"({"vocab_size": 128256, "hidden_size": 2048, "intermediate_size": 11008,
              "num_hidden_layers": 36, "num_attention_heads": 16, "num_key_value_heads": 4,
              "hidden_act": "silu", "max_position_embeddings": 32768, "rms_norm_eps": 1e-6,
              "pad_token_id": 128004, "tie_word_embeddings": true, "rope_theta": 2e6,
              "no_rope_layer_interval": 4})",
          .describe = describe,
          .names = decoder_names()};
}

}  // namespace octile::models
