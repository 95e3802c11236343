#pragma once

#include <functional>

#include "octile/runtime/models/family.h"
#include "octile/runtime/models/hub_rope.h"

// What the families after Llama share, and are made from.
namespace octile::models {

// RMSNorm, grouped-query attention and a gated MLP, with no biases and as yet no positions.
ModelSpec gated_decoder(HubConfig& config, const std::string& activation_key = "hidden_act");
// That, with RoPE in every block.
ModelSpec rope_decoder(HubConfig& config);
TensorNames decoder_names();

void use_rope(ModelSpec& model, const HubRope& rope);
// From `attention_bias`, and from `mlp_bias`.
void read_attention_bias(HubConfig& config, ModelSpec& model);
void read_mlp_bias(HubConfig& config, ModelSpec& model);

// Which blocks have a sliding window: those that `layer_types` says, or else those that `slides`.
std::vector<bool> sliding_blocks(HubConfig& config, const ModelSpec& model,
                                 const std::function<bool(int block)>& slides);
// Gives those the config's `sliding_window`, unless that is null.
void use_window(HubConfig& config, ModelSpec& model, const std::vector<bool>& blocks);
// The same for every block.
void use_window(HubConfig& config, ModelSpec& model);

}  // namespace octile::models
