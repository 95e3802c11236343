// GPT-2: LayerNorm, learned positions, GELU and biases.
#include "octile/runtime/models/family.h"
#include "octile/runtime/models/gpt_config.h"
#include "octile/runtime/models/model_settings.h"

namespace octile::models {
namespace {

ModelSpec describe(HubConfig& config) {
  config["scale_attn_weights"].require_one_of({"null", "true"});
  config["scale_attn_by_inverse_layer_idx"].require_one_of({"null", "false"});
  for (const char* key : {"attn_pdrop", "embd_pdrop", "resid_pdrop"}) config.note_dropout(key);

  const GptConfig sizes{
      .vocabulary = config.size("vocab_size"),
      .positions = config.size(config.either("max_position_embeddings", "n_positions")),
      .width = config.size(config.either("hidden_size", "n_embd")),
      .heads = config.size(config.either("num_attention_heads", "n_head")),
      .layers = config.layer_count(config.either("num_hidden_layers", "n_layer")),
      .tied_head = config["tie_word_embeddings"].boolean(true),
      .hidden = config.size("n_inner", 0),
      .norm_epsilon = static_cast<float>(config.positive("layer_norm_epsilon"))};
  ModelSpec model = sizes.spec();
  for (BlockSpec& block : model.blocks)
    block.mlp.activation = config.activation("activation_function");
  return model;
}

// It has its own names for nearly every key.
void from_settings(const ModelSettings& settings, io::Json& config) {
  config = {{"activation_function", "gelu_new"},
            {"n_positions", settings.positions},
            {"n_embd", settings.width},
            {"n_head", settings.heads},
            {"n_layer", settings.layers},
            {"n_inner", settings.hidden_size()},
            {"layer_norm_epsilon", io::shortest(settings.norm_epsilon)},
            {"attn_pdrop", 0.0},
            {"embd_pdrop", 0.0},
            {"resid_pdrop", 0.0}};
}

std::vector<float> mean_row(const HostTensor& matrix) {
  const std::vector<float> values = matrix.values();
  const std::int64_t rows = matrix.extents[0], width = matrix.extents[1];
  std::vector<double> mean(width);
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t i = 0; i < width; ++i) mean[i] += double{values[row * width + i]} / rows;
  }
  return {mean.begin(), mean.end()};
}

// GPT-2's logits lie around -100, where BF16 steps by 0.5. Taking the mean row from the head moves
// all of a position's logits alike, to around zero. A tied head is also the token table, so the
// position table gets that row instead, and their sums stay the same.
void centre_logits(const ModelSpec& model, Weights& weights) {
  Weight& head = weights.at(model.tied_head ? "token_embedding.weight" : "head.weight");
  const std::vector<float> mean = mean_row(head.read());
  head.add_to_rows(-1, mean);
  if (model.tied_head) weights.at("position_embedding.weight").add_to_rows(1, mean);
}

}  // namespace

ModelFamily gpt2_family() {
  return {.name = "gpt2",
          .model_type = "gpt2",
          .architecture = "GPT2LMHeadModel",
          .defaults = R"({"vocab_size": 50257, "n_positions": 1024, "n_embd": 768, "n_head": 12,
              "n_layer": 12, "activation_function": "gelu_new", "layer_norm_epsilon": 1e-5,
              "attn_pdrop": 0.1, "embd_pdrop": 0.1, "resid_pdrop": 0.1})",
          .describe = describe,
          .names = {.prefix = "transformer.",
                    .blocks = "h.",
                    .outside_blocks = {{"token_embedding", {"wte"}},
                                       {"position_embedding", {"wpe"}},
                                       {"final_norm", {"ln_f"}}},
                    .in_block = {{"attention.norm", {"ln_1"}},
                                 {"attention.qkv", {"attn.c_attn"}},
                                 {"attention.projection", {"attn.c_proj"}},
                                 {"mlp.norm", {"ln_2"}},
                                 {"mlp.fc1", {"mlp.c_fc"}},
                                 {"mlp.fc2", {"mlp.c_proj"}}},
                    .transposed = true},
          .from_settings = from_settings,
          .adjust = centre_logits};
}

}  // namespace octile::models
