#include "octile/runtime/models/families/decoder.h"

#include <fmt/format.h>

#include "octile/runtime/nn/self_attention.h"

namespace octile::models {
namespace {

// As in PyTorch, a negative id counts from the end.
std::optional<int> padding_token(HubConfig& config, int vocabulary) {
  const io::JsonView id = config["pad_token_id"];
  if (id.is_null()) return {};
  const int given = id.integer(-vocabulary, HubConfig::kLargestSize);
  return given < 0 ? given + vocabulary : given;
}

}  // namespace

ModelSpec gated_decoder(HubConfig& config, const std::string& activation_key) {
  ModelSpec model{.vocabulary = config.size("vocab_size"),
                  .positions = config.size("max_position_embeddings"),
                  .width = config.size("hidden_size"),
                  .style = {true, static_cast<float>(config.positive("rms_norm_eps"))},
                  .tied_head = config.flag("tie_word_embeddings")};
  model.padding_token = padding_token(config, model.vocabulary);

  const AttentionHeads heads(config.size("num_attention_heads"),
                             config.size("num_key_value_heads", 0), config.size("head_dim", 0));
  const BlockSpec block{
      .attention = {with_head_size(model.width, heads), /*qkv_bias=*/false,
                    /*projection_bias=*/false},
      .mlp = {config.size("intermediate_size"), config.activation(activation_key).gated(),
              /*bias=*/false}};
  model.blocks.assign(config.layer_count("num_hidden_layers"), block);
  config.note_dropout("attention_dropout");
  return model;
}

ModelSpec rope_decoder(HubConfig& config) {
  ModelSpec model = gated_decoder(config);
  use_rope(model, HubRope(config));
  return model;
}

TensorNames decoder_names() {
  return {.prefix = "model.",
          .blocks = "layers.",
          .outside_blocks = {{"token_embedding", {"embed_tokens"}}, {"final_norm", {"norm"}}},
          .in_block =
              {
                  {"attention.norm", {"input_layernorm"}},
                  {"attention.qkv", {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"}},
                  {"attention.q_norm", {"self_attn.q_norm"}},
                  {"attention.k_norm", {"self_attn.k_norm"}},
                  {"attention.projection", {"self_attn.o_proj"}},
                  {"mlp.norm", {"post_attention_layernorm"}},
                  {"mlp.fc1", {"mlp.gate_proj", "mlp.up_proj"}},
                  {"mlp.fc2", {"mlp.down_proj"}},
              },
          .in_stacked_mixture = {{"mlp.router", {"mlp.gate"}},
                                 {"mlp.fc1", {"mlp.experts.gate_up_proj"}},
                                 {"mlp.fc2", {"mlp.experts.down_proj"}}}};
}

void use_rope(ModelSpec& model, const HubRope& rope) {
  const RopeSpec spec = rope.spec(model.blocks.front().attention.heads.size);
  for (BlockSpec& block : model.blocks) block.attention.rope = spec;
}

void read_attention_bias(HubConfig& config, ModelSpec& model) {
  for (BlockSpec& block : model.blocks) {
    block.attention.qkv_bias = block.attention.projection_bias = config.flag("attention_bias");
  }
}

void read_mlp_bias(HubConfig& config, ModelSpec& model) {
  for (BlockSpec& block : model.blocks) block.mlp.bias = config.flag("mlp_bias");
}

std::vector<bool> sliding_blocks(HubConfig& config, const ModelSpec& model,
                                 const std::function<bool(int block)>& slides) {
  const io::JsonView given = config["layer_types"];
  const std::vector<io::JsonView> types = given.items();
  if (!given.is_null() && types.size() != model.blocks.size())
    given.reject(fmt::format("must have an entry for each of {} layers", model.blocks.size()));

  std::vector<bool> sliding(model.blocks.size());
  for (int block = 0; block < sliding.size(); ++block) {
    if (!types.empty())
      types[block].require_one_of({R"("full_attention")", R"("sliding_attention")"});
    sliding[block] = types.empty() ? slides(block) : types[block].text() == "sliding_attention";
  }
  return sliding;
}

void use_window(HubConfig& config, ModelSpec& model, const std::vector<bool>& blocks) {
  const int window = config.size("sliding_window", 0);
  // One that covers the whole context would only cost time.
  if (window >= model.positions) return;
  for (int block = 0; block < blocks.size(); ++block) {
    if (blocks[block]) model.blocks[block].attention.options.window = window;
  }
}

void use_window(HubConfig& config, ModelSpec& model) {
  use_window(config, model, std::vector(model.blocks.size(), true));
}

}  // namespace octile::models
