#include "octile/ops/attention/config.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "octile/compiler/support/error.h"

namespace octile::ops::attention {

using namespace ir;

std::string Config::name() const {
  return fmt::format("{}x{}-stages{}-{}{}{}{}{}", queries, keys, stages, kept_stages,
                     ping_pong ? "-turns" : "", paired ? "-paired" : "",
                     persistent ? "-persistent" : "",
                     splits > 1 ? fmt::format("-splits{}", splits) : "");
}

void validate_heads(int heads, int group, int head_size) {
  require(head_size >= 8 && head_size <= kLargestHead && head_size % 8 == 0,
          "attention: the head size must be a multiple of 8 up to {}, not {}", kLargestHead,
          head_size);
  require(group >= 1 && heads % group == 0, "attention: {} heads make no whole groups of {}", heads,
          group);
}

void validate_scores(int window, float scale, float soft_cap) {
  require(window >= 0, "attention: a window cannot have {} keys", window);
  require(scale >= 0 && std::isfinite(scale), "attention: the scale must be positive, not {}",
          scale);
  require(soft_cap == 0 || (soft_cap > 0 && std::isnormal(soft_cap)),
          "attention: the soft cap must be positive, not {}", soft_cap);
}

int tile_width(const AttentionShape& shape) {
  return static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::max(shape.head_size, 32))));
}

float softmax_scale(const AttentionShape& shape) {
  return shape.scale != 0 ? shape.scale : 1 / std::sqrt(static_cast<float>(shape.head_size));
}

float exponent_scale(const AttentionShape& shape) {
  return softmax_scale(shape) * std::numbers::log2e_v<float>;
}

Shape result_panel(const AttentionShape& shape, int rows, const Target& target) {
  return {rows, std::min(tile_width(shape), target.has(Feature::tma) ? 64 : 128)};
}

}  // namespace octile::ops::attention
