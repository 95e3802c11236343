#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "octile/ops/cross_entropy.h"
#include "octile/runtime/nn/block_spec.h"
#include "octile/runtime/nn/layer.h"

namespace octile {

// A decoder, block by block. Its layers, and so its parameters, all follow from this.
struct ModelSpec {
  int vocabulary = 0;
  int positions = 0;  // the longest sequence
  int width = 0;
  Style style;  // of every norm

  bool position_embedding = false;
  float embedding_scale = 1;
  std::optional<int> padding_token;  // whose embedding gets no gradient from being looked up

  std::vector<BlockSpec> blocks;

  bool tied_head = false;  // the head's weight is the token embedding
  ops::LogitTransform logits;

  // Throws InputError, naming the rule that is broken.
  void validate() const;

  // In the order of the layers.
  [[nodiscard]] std::vector<ParameterShape> parameters() const;
  [[nodiscard]] std::int64_t parameter_count() const;
  [[nodiscard]] bool has_experts() const;
  // The longest sequence that has the same RoPE as one of `length` tokens. Only LongRoPE changes.
  [[nodiscard]] std::int64_t same_rope_until(std::int64_t length) const;

  // The Linears of the blocks that the shell patterns cover. A router is not among them, since it
  // is always dense and never FP8.
  struct BlockLinear {
    std::string name;
    std::int64_t inputs;
    int experts;  // that it is a stack of, or 0
  };
  [[nodiscard]] std::vector<BlockLinear> linears(const std::vector<std::string>& patterns) const;
  // Throws InputError unless the pattern covers one of those, or the head.
  void require_match(const std::string& pattern) const;

  // How `tokens`, i32 [batch, length], form sequences. Throws InputError if they are too long, or
  // if `targets` is given and has another shape.
  [[nodiscard]] Sequences sequences_of(const Tensor& tokens, const Tensor& targets = {}) const;
};

// Throws InputError unless a model can have so many blocks. For a check before they are made.
void require_block_count(int blocks);

}  // namespace octile
