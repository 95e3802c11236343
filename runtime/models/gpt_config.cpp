#include "octile/runtime/models/gpt_config.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "octile/compiler/support/error.h"
#include "octile/compiler/support/text.h"
#include "octile/ops/router.h"
#include "octile/runtime/functional/embedding.h"
#include "octile/runtime/nn/layer_name.h"
#include "octile/runtime/nn/self_attention.h"

namespace octile {
namespace {

constexpr std::array<std::string_view, 2> kFamilies = {"gpt2", "llama"};

// In doubles it cannot overflow, and in integers it is exact.
template <class Number>
Number count_parameters(const GptConfig& config) {
  const Number width = config.width;
  const Number hidden = config.hidden_size();
  const Number bias = config.is_llama() ? 0 : 1;
  const auto linear = [&](Number inputs, Number outputs) { return (inputs + bias) * outputs; };
  const Number norm = (1 + bias) * width;

  const AttentionHeads heads = config.attention_heads();
  const Number attention =
      linear(width, heads.qkv_columns()) + linear(heads.query_columns(), width);
  const Number dense =
      linear(width, config.is_llama() ? 2 * hidden : hidden) + linear(hidden, width);
  const Number mlp = config.experts == 0 ? dense : config.experts * (width + dense);
  const Number table_rows =
      config.vocabulary * (config.tied_head ? 1 : 2) + (config.is_llama() ? 0 : config.positions);
  return width * table_rows + config.layers * (attention + mlp + 2 * norm) + norm;
}

}  // namespace

std::string_view name_of(Family family) { return kFamilies[static_cast<int>(family)]; }

Family parse_family(std::string_view name) {
  return static_cast<Family>(index_of_choice("family", name, {kFamilies.begin(), kFamilies.end()}));
}

void GptConfig::validate() const {
  constexpr int kLargest = 1 << 24;  // keeps every extent within 32 bits
  for (const auto& [name, value] : {std::pair{"vocabulary", vocabulary},
                                    {"sequence length", positions},
                                    {"width", width},
                                    {"number of heads", heads},
                                    {"number of layers", layers},
                                    {"hidden size", hidden == 0 ? 1 : hidden}}) {
    require(value >= 1 && value <= kLargest, "the model's {} must be from 1 to {}, not {}", name,
            kLargest, value);
  }
  require_valid_heads(width, {heads, kv_heads, head_size});
  require(std::int64_t{heads} * head_size <= kLargest, "{} heads of size {} are too many", heads,
          head_size);
  require(std::isfinite(norm_epsilon) && norm_epsilon > 0,
          "the norms' epsilon must be above 0, not {}", norm_epsilon);
  rotary.validate();
  require(is_llama() || rotary == Rotary(), "only the llama family has rotary positions");
  require(!is_llama() || experts == 0, "only the gpt2 family can have experts");
  if (experts != 0) ops::validate({experts, top_k});
  const int expert_rows = std::max(hidden_size(), width);
  require(std::in_range<int>(std::int64_t{experts} * expert_rows),
          "{} experts of {} rows each are too many for one matrix", experts, expert_rows);
  require(count_parameters<double>(*this) < 0x1p56,
          "a model of width {} with {} layers is too large for any memory", width, layers);
}

void GptConfig::require_match(const std::string& pattern) const {
  const auto is_covered = [&](const std::string& name) { return pattern_covers(pattern, name); };
  if (is_covered("head")) return;
  for (int block = 0; block < layers; ++block) {
    if (std::ranges::any_of(linears_of_block(block), is_covered)) return;
  }
  reject(
      "the pattern '{}' matches no layer; the names are blocks.N.attention.qkv, "
      "blocks.N.attention.projection, blocks.N.mlp.fc1, blocks.N.mlp.fc2 and head, with N below {}",
      pattern, layers);
}

int GptConfig::hidden_size() const { return hidden != 0 ? hidden : 4 * width; }

AttentionHeads GptConfig::attention_heads() const {
  return {heads, kv_heads, head_size != 0 ? head_size : width / std::max(heads, 1)};
}

std::int64_t GptConfig::parameter_count() const { return count_parameters<std::int64_t>(*this); }

Tensor GptConfig::frequencies(const Context& context) const {
  return is_llama() ? rotary.frequencies(context, attention_heads().size) : Tensor();
}

Sequences sequences_of(const GptConfig& config, const Tensor& tokens, const Tensor& targets) {
  require(tokens.rank() == 2 && tokens.element() == i32, "tokens must be i32 [batch, length]");
  require(!targets || std::ranges::equal(tokens.extents(), targets.extents()),
          "there must be one target for each token");
  require_within_context(tokens.extent(1), config.positions);
  return {tokens.extent(0), tokens.extent(1)};
}

}  // namespace octile
