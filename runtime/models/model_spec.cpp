#include "octile/runtime/models/model_spec.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "octile/compiler/support/error.h"
#include "octile/ops/router.h"
#include "octile/runtime/functional/embedding.h"
#include "octile/runtime/models/transformer.h"
#include "octile/runtime/nn/layer_name.h"

namespace octile {
namespace {

constexpr int kLargest = 1 << 24;  // keeps every extent within 32 bits

void require_size(std::string_view name, int value, int most = kLargest) {
  require(value >= 1 && value <= most, "the model's {} must be from 1 to {}, not {}", name, most,
          value);
}

void require_positive(std::string_view name, float value) {
  require(std::isfinite(value) && value > 0, "{} must be above 0, not {}", name, value);
}

void validate_block(const BlockSpec& block, int width) {
  const AttentionHeads heads = block.attention.heads;
  require_size("number of heads", heads.queries);
  require_valid_heads(width, heads);
  require(heads.size != 0, "a model's attention needs its head size");
  require(std::int64_t{heads.queries} * heads.size <= kLargest, "{} heads of size {} are too many",
          heads.queries, heads.size);

  const MlpSpec& mlp = block.mlp;
  require_size("hidden size", mlp.hidden);
  require_positive("the scale of a residual branch", block.residual.scale);
  if (mlp.experts.count == 0) return;
  ops::validate({mlp.experts.count, mlp.experts.top_k});
  const int rows = std::max(Mlp::first_outputs(mlp), width);
  require(std::in_range<int>(std::int64_t{mlp.experts.count} * rows),
          "{} experts of {} rows each are too many for one matrix", mlp.experts.count, rows);
}

// In doubles it cannot overflow, and in integers it is exact.
template <class Number>
Number count_elements(const std::vector<ParameterShape>& shapes) {
  Number count = 0;
  for (const ParameterShape& shape : shapes) {
    count +=
        static_cast<Number>(shape.extents[0]) * (shape.extents.size() == 2 ? shape.extents[1] : 1);
  }
  return count;
}

}  // namespace

void require_block_count(int blocks) { require_size("number of layers", blocks, 1 << 14); }

void ModelSpec::validate() const {
  require_size("vocabulary", vocabulary);
  require_size("sequence length", positions);
  require_size("width", width);
  require_block_count(static_cast<int>(blocks.size()));
  require_positive("the norms' epsilon", style.norm_epsilon);
  require_positive("the embedding's scale", embedding_scale);
  require_positive("the logits' scale", logits.scale);
  for (const BlockSpec& block : blocks) validate_block(block, width);
  require(count_elements<double>(parameters()) < 0x1p56,
          "a model of width {} with {} layers is too large for any memory", width, blocks.size());
}

// Layers own no memory, so building them is cheap, and nothing else need know what they hold.
std::vector<ParameterShape> ModelSpec::parameters() const {
  Parameters parameters;
  ScalingState scaling;
  const Transformer layers(Scope(parameters, scaling, Precision::fp32), *this);
  return parameters.shapes();
}

std::int64_t ModelSpec::parameter_count() const {
  return count_elements<std::int64_t>(parameters());
}

bool ModelSpec::has_experts() const {
  return std::ranges::any_of(blocks,
                             [](const BlockSpec& block) { return block.mlp.experts.count > 0; });
}

std::int64_t ModelSpec::same_rope_until(std::int64_t length) const {
  int longest = positions;
  for (const BlockSpec& block : blocks) {
    const std::optional<RopeSpec>& rope = block.attention.rope;
    if (rope && length <= rope->short_positions) longest = std::min(longest, rope->short_positions);
  }
  return longest;
}

std::vector<ModelSpec::BlockLinear> ModelSpec::linears(
    const std::vector<std::string>& patterns) const {
  std::vector<BlockLinear> found;
  if (patterns.empty()) return found;
  for (const auto& [parameter, extents] : parameters()) {
    const ParameterName name(parameter);
    if (!name.block || extents.size() != 2 || name.layer == "mlp.router") continue;
    const std::string linear = parameter.substr(0, parameter.rfind('.'));
    const int experts = name.layer.starts_with("mlp.") ? blocks[*name.block].mlp.experts.count : 0;
    if (any_pattern_covers(patterns, linear)) found.push_back({linear, extents[1], experts});
  }
  return found;
}

void ModelSpec::require_match(const std::string& pattern) const {
  require(pattern_covers(pattern, "head") || !linears({pattern}).empty(),
          "the pattern '{}' matches no layer; the names are blocks.N.attention.qkv, "
          "blocks.N.attention.projection, blocks.N.mlp.fc1, blocks.N.mlp.fc2 and head, with N "
          "below {}",
          pattern, blocks.size());
}

Sequences ModelSpec::sequences_of(const Tensor& tokens, const Tensor& targets) const {
  require(tokens.rank() == 2 && tokens.element() == i32, "tokens must be i32 [batch, length]");
  require(!targets || std::ranges::equal(tokens.extents(), targets.extents()),
          "there must be one target for each token");
  require_within_context(tokens.extent(1), positions);
  return {tokens.extent(0), tokens.extent(1)};
}

}  // namespace octile
