// Granite: Llama with multipliers on the embedding, the scores, the branches and the logits.
#include <cmath>

#include "octile/runtime/models/families/decoder.h"
#include "octile/runtime/models/model_settings.h"

namespace octile::models {
namespace {

ModelSpec describe(HubConfig& config) {
  ModelSpec model = rope_decoder(config);
  read_attention_bias(config, model);
  read_mlp_bias(config, model);
  model.embedding_scale = config.positive("embedding_multiplier");
  model.logits.scale = 1 / config.positive("logits_scaling");
  for (BlockSpec& block : model.blocks) {
    block.attention.options.scale = config.positive("attention_multiplier");
    block.residual.scale = config.positive("residual_multiplier");
  }
  return model;
}

void from_settings(const ModelSettings& settings, io::Json& config) {
  config["attention_multiplier"] = 1 / std::sqrt(settings.attention_heads().size);
}

}  // namespace

ModelFamily granite_family() {
  return {.name = "granite",
          .model_type = "granite",
          .architecture = "GraniteForCausalLM",
          .defaults = R"({"vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008,
              "num_hidden_layers": 32, "num_attention_heads": 32, "hidden_act": "silu",
              "max_position_embeddings": 2048, "rms_norm_eps": 1e-6, "embedding_multiplier": 1,
              "logits_scaling": 1, "residual_multiplier": 1, "attention_multiplier": 1})",
          .describe = describe,
          .names = decoder_names(),
          .from_settings = from_settings};
}

}  // namespace octile::models
