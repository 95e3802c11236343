// Mixtral: Mistral with a mixture of experts in every block.
#include "octile/runtime/models/families/decoder.h"
#include "octile/runtime/models/model_settings.h"

namespace octile::models {
namespace {

ModelSpec describe(HubConfig& config) {
  ModelSpec model = rope_decoder(config);
  use_window(config, model);
  const Experts experts{config.size(config.either("num_experts", "num_local_experts")),
                        config.size("num_experts_per_tok"), /*normalize=*/true};
  for (BlockSpec& block : model.blocks) block.mlp.experts = experts;
  config.note_dropout("router_jitter_noise");
  return model;
}

void from_settings(const ModelSettings& settings, io::Json& config) {
  if (settings.experts != 0) config["num_local_experts"] = settings.experts;
  config["num_experts_per_tok"] = settings.top_k;
}

}  // namespace

ModelFamily mixtral_family() {
  TensorNames names = decoder_names();
  names.in_mixture = {
      {"mlp.router", {"block_sparse_moe.gate"}},
      {"mlp.fc1", {"block_sparse_moe.experts.{}.w1", "block_sparse_moe.experts.{}.w3"}},
      {"mlp.fc2", {"block_sparse_moe.experts.{}.w2"}}};
  return {.name = "mixtral",
          .model_type = "mixtral",
          .architecture = "MixtralForCausalLM",
          .defaults = R"({"vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 14336,
              "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8,
              "hidden_act": "silu", "max_position_embeddings": 131072, "rms_norm_eps": 1e-5,
              "rope_theta": 1e6, "num_local_experts": 8, "num_experts_per_tok": 2,
              "router_aux_loss_coef": 0.001})",
          .describe = describe,
          .names = names,
          .from_settings = from_settings};
}

}  // namespace octile::models
