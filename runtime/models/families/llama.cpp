// Llama 1 to 3, and the many models of its form, such as SmolLM2 and TinyLlama.
#include "octile/runtime/models/families/decoder.h"

namespace octile::models {
namespace {

ModelSpec describe(HubConfig& config) {
  // `transformers` would apply such a window in generation alone.
  if (config.size("sliding_window", HubConfig::kLargestSize) <
      config.size("max_position_embeddings"))
    config["sliding_window"].require_one_of({"null"});
  config["rope_interleaved"].require_one_of({"null", "false"});
  ModelSpec model = rope_decoder(config);
  read_attention_bias(config, model);
  read_mlp_bias(config, model);
  return model;
}

}  // namespace

ModelFamily llama_family() {
  return {.name = "llama",
          .model_type = "llama",
          .architecture = "LlamaForCausalLM",
          .defaults = R"({"vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008,
              "num_hidden_layers": 32, "num_attention_heads": 32, "hidden_act": "silu",
              "max_position_embeddings": 2048, "rms_norm_eps": 1e-6})",
          .describe = describe,
          .names = decoder_names()};
}

}  // namespace octile::models
