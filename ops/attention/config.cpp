#include "octile/ops/attention/config.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

#include "octile/compiler/ir/functions.h"

namespace octile::ops::attention {

using namespace ir;

std::string Config::name() const {
  return fmt::format("{}x{}-stages{}-{}{}{}", queries, keys, stages, job_stages,
                     take_turns ? "-turns" : "", paired ? "-paired" : "");
}

int tile_width(const AttentionShape& shape) {
  return static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::max(shape.head_size, 32))));
}

float softmax_scale(const AttentionShape& shape) {
  return 1 / std::sqrt(static_cast<float>(shape.head_size));
}

float exponent_scale(const AttentionShape& shape) {
  return softmax_scale(shape) * std::numbers::log2e_v<float>;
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
  const Value last_seen = causal_ ? minimum(query, length - 1) : length - 1;
  return select(key <= last_seen, scores, -std::numeric_limits<float>::infinity());
}

}  // namespace octile::ops::attention
