#pragma once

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
  bool rotary = false;  // first turns the queries and keys by `frequencies`, as Rotate does

  void fields(auto&& f) {
    TokenFormat::fields(f);
    f("heads", heads), f("head_size", head_size), f("group", group), f("element", element);
    f("rotary", rotary);
  }
};

std::vector<Candidate> candidates(const AttentionDecode& problem, const Target& target);

}  // namespace octile::ops
