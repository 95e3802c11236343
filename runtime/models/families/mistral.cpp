// Mistral: Llama with a sliding window.
#include "octile/runtime/models/families/decoder.h"

namespace octile::models {
namespace {

ModelSpec describe(HubConfig& config) {
  ModelSpec model = rope_decoder(config);
  use_window(config, model, sliding_blocks(config, model, [](int) { return true; }));
  return model;
}

}  // namespace

ModelFamily mistral_family() {
  return {.name = "mistral",
          .model_type = "mistral",
          .architecture = "MistralForCausalLM",
          .defaults = R"({"vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 14336,
              "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8,
              "hidden_act": "silu", "max_position_embeddings": 131072, "rms_norm_eps": 1e-6,
              "sliding_window": 4096})",
          .describe = describe,
          .names = decoder_names()};
}

}  // namespace octile::models
