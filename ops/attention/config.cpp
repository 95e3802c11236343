#include "octile/ops/attention/config.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/support/error.h"

namespace octile::ops::attention {

using namespace ir;

std::string Config::name() const {
  return fmt::format("{}x{}-stages{}-{}{}{}", queries, keys, stages, job_stages,
                     take_turns ? "-turns" : "", paired ? "-paired" : "");
}

void validate_heads(int heads, int group, int head_size) {
  require(head_size >= 8 && head_size <= 128 && head_size % 8 == 0,
          "attention: the head size must be a multiple of 8 up to 128, not {}", head_size);
  require(group >= 1 && heads % group == 0, "attention: {} heads make no whole groups of {}", heads,
          group);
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

Builder::Extents head_extents(const AttentionShape& shape) {
  return {dynamic, dynamic, dynamic, shape.head_size};
}

Mask::Mask(Builder& k, const AttentionShape& shape, const Global& keys)
    : causal_(shape.causal), keys_(keys) {
  if (shape.padded) lengths_ = k.input("lengths", i32, {dynamic}, size_of(i32));
}

Value Mask::length(Value batch) const {
  const Value stored = keys_.extent(2);
  return lengths_ ? minimum(maximum(lengths_->load({batch}), 0), stored) : stored;
}

Value Mask::apply(Value scores, Value query, Value key, Value length) const {
  constexpr float kUnseen = -std::numeric_limits<float>::infinity();
  if (!causal_) return select(key < length, scores, kUnseen);
  // The length joins whichever position runs down the rows, of which a thread has few.
  const Value seen = query.shape().columns == 1
                         ? key <= minimum(query, length - 1)
                         : select(key < length, key, std::numeric_limits<int>::max()) <= query;
  return select(seen, scores, kUnseen);
}

}  // namespace octile::ops::attention
