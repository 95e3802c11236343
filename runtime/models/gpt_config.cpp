#include "octile/runtime/models/gpt_config.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "octile/compiler/support/error.h"
#include "octile/compiler/support/text.h"
#include "octile/runtime/nn/self_attention.h"

namespace octile {
namespace {

constexpr std::array<std::string_view, 2> kFamilies = {"gpt2", "llama"};

}  // namespace

std::string_view name_of(Family family) { return kFamilies[static_cast<int>(family)]; }

Family parse_family(std::string_view name) {
  return static_cast<Family>(index_of_choice("family", name, {kFamilies.begin(), kFamilies.end()}));
}

ModelSpec GptConfig::spec() const {
  require_block_count(layers);
  rotary.validate();
  require(is_llama() || rotary == Rotary(), "the gpt2 family has no rotary positions");
  require(!is_llama() || experts == 0, "of these two families, only gpt2 can have experts");

  BlockSpec block{.attention = {{heads, kv_heads, head_size}},
                  .mlp = {.hidden = hidden_size(), .experts = {experts, top_k}}};
  if (width > 0) block.attention.heads = with_head_size(width, block.attention.heads);
  if (width > 0 && is_llama()) {
    block.attention.rope = make_rope(rotary, block.attention.heads.size);
    block.mlp.activation = ops::Activation::silu().gated();
  }
  ModelSpec model{.vocabulary = vocabulary,
                  .positions = positions,
                  .width = width,
                  .style = style(),
                  .position_embedding = !is_llama(),
                  .blocks = std::vector(layers, block),
                  .tied_head = tied_head};
  model.validate();
  return model;
}

void GptConfig::validate() const { std::ignore = spec(); }

void GptConfig::require_match(const std::string& pattern) const { spec().require_match(pattern); }

int GptConfig::hidden_size() const { return hidden != 0 ? hidden : 4 * std::min(width, 1 << 28); }

AttentionHeads GptConfig::attention_heads() const {
  return {heads, kv_heads, head_size != 0 ? head_size : width / std::max(heads, 1)};
}

std::int64_t GptConfig::parameter_count() const { return spec().parameter_count(); }

Tensor GptConfig::frequencies(const Context& context) const {
  return is_llama() ? rotary.frequencies(context, attention_heads().size) : Tensor();
}

Sequences sequences_of(const GptConfig& config, const Tensor& tokens, const Tensor& targets) {
  return ModelSpec{.positions = config.positions}.sequences_of(tokens, targets);
}

}  // namespace octile
