#pragma once

#include "octile/ops/attention/mask.h"
#include "octile/ops/token_operand.h"

namespace octile::ops {

// One new token attends to itself and to the tokens before it, and joins them in the cache.
//   qkv       [heads + 2 * heads / group, head_size]: its queries, keys and values
//   position  i32 [1]: how many tokens come before it
//   cache     [capacity, 2 * heads / group * head_size]: each token's keys, then its values
//   y         [heads, head_size], with no gaps between its rows
struct AttentionDecode : TokenFormat {
  static constexpr std::string_view kName = "attention_decode";

  int heads = 32, head_size = 128;
  int group = 1;  // query heads for each key and value head
  DType element = bf16;
  // First applies RoPE to the queries and keys, by `frequencies`, as Rotate does.
  bool rotary = false;
  int rope_pairs = 0;
  float rope_scale = 1;

  // As in AttentionShape. The functions see a sequence of `position` + 1 tokens.
  int window = 0;
  float scale = 0, soft_cap = 0;
  AttentionMask mask;
  ScoreFunction score;

  void fields(auto&& f) {
    TokenFormat::fields(f);
    f("heads", heads), f("head_size", head_size), f("group", group), f("element", element);
    f("rotary", rotary), f("rope_pairs", rope_pairs), f("rope_scale", rope_scale);
    f("window", window), f("scale", scale), f("soft_cap", soft_cap), f("mask", mask);
    f("score", score);
  }
};

std::vector<Candidate> candidates(const AttentionDecode& problem, const Target& target);

}  // namespace octile::ops
