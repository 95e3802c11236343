// Qwen3-MoE: Qwen3 with a mixture of experts in some blocks, or in all.
#include "octile/runtime/models/families/qwen.h"
#include "octile/runtime/models/model_settings.h"

namespace octile::models {
namespace {

std::vector<bool> dense_blocks(HubConfig& config, int layers) {
  const int step = config.size("decoder_sparse_step");
  std::vector<bool> dense(layers);
  for (int block = 0; block < layers; ++block) dense[block] = (block + 1) % step != 0;
  for (const io::JsonView& item : config["mlp_only_layers"].items()) {
    const int block = item.integer(0, HubConfig::kLargestSize);
    if (block < layers) dense[block] = true;
  }
  return dense;
}

ModelSpec describe(HubConfig& config) {
  ModelSpec model = describe_qwen3(config);
  // Unlike in Qwen3, a window is for every block.
  if (config.flag("use_sliding_window")) use_window(config, model);

  const Experts experts{
      config[config.either("num_local_experts", "num_experts")].integer(0, HubConfig::kLargestSize),
      config.size("num_experts_per_tok"), config.flag("norm_topk_prob")};
  const int hidden = config.size("moe_intermediate_size");
  const std::vector<bool> dense = dense_blocks(config, static_cast<int>(model.blocks.size()));
  for (int block = 0; block < dense.size(); ++block) {
    if (dense[block] || experts.count == 0) continue;
    model.blocks[block].mlp.experts = experts;
    model.blocks[block].mlp.hidden = hidden;
  }
  return model;
}

void from_settings(const ModelSettings& settings, io::Json& config) {
  constexpr int kExperts = 8;
  config["num_experts"] = settings.experts != 0 ? settings.experts : kExperts;
  config["num_experts_per_tok"] = settings.top_k;
  config["moe_intermediate_size"] = settings.hidden_size();
  config["norm_topk_prob"] = true;
}

}  // namespace

ModelFamily qwen3_moe_family() {
  TensorNames names = decoder_names();
  names.in_mixture = {{"mlp.router", {"mlp.gate"}},
                      {"mlp.fc1", {"mlp.experts.{}.gate_proj", "mlp.experts.{}.up_proj"}},
                      {"mlp.fc2", {"mlp.experts.{}.down_proj"}}};
  return {.name = "qwen3_moe",
          .model_type = "qwen3_moe",
          .architecture = "Qwen3MoeForCausalLM",
          .defaults = R"({"vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 6144,
              "num_hidden_layers": 24, "num_attention_heads": 32, "num_key_value_heads": 4,
              "hidden_act": "silu", "max_position_embeddings": 32768, "rms_norm_eps": 1e-6,
              "sliding_window": 4096, "decoder_sparse_step": 1, "moe_intermediate_size": 768,
              "num_experts": 128, "num_experts_per_tok": 8, "router_aux_loss_coef": 0.001})",
          .describe = describe,
          .names = names,
          .from_settings = from_settings};
}

}  // namespace octile::models
