#pragma once

#include "octile/ops/example.h"
#include "octile/ops/plan.h"

// Internal: causal attention for new tokens of many sequences, whose keys and values lie in pages.
// One token of a sequence is decoding, and several are a chunk of its prefill. Both ops take
//   cache       [pages, 2 * key heads, kPageTokens, head_size]: the keys' heads, then the values'.
//               Places that hold no token must still be finite.
//   scales      f32 [pages, 2 * key heads, kPageTokens]: with `fp8_cache`, each row's inverse scale
//   page_table  i32 [sequences, any]: each sequence's pages, in order
//   sequences   i32 [tokens]: each token's row of that table
//   positions   i32 [tokens]: its place in its sequence, or -1 if it is padding
//   queries     [key heads, tokens * group, head_size]: those that share keys lie together
// The integers are invariant: no kernel that may still be running writes them.
namespace octile::ops {

inline constexpr int kPageTokens = 64;
inline constexpr int kQueryTileRows = 64;

struct PagedShape {
  int heads = 32, head_size = 128;
  int group = 4;  // query heads for each key and value head; at most kQueryTileRows
  DType element = bf16;
  bool fp8_cache = false;

  [[nodiscard]] int key_heads() const { return heads / group; }
  [[nodiscard]] DType cache_element() const { return fp8_cache ? e4m3 : element; }
  void validate(const Target& target) const;

  void fields(auto&& f) {
    f("heads", heads), f("head_size", head_size), f("group", group), f("element", element);
    f("fp8_cache", fp8_cache);
  }
};

// Sends `qkv` [tokens, heads + 2 * key heads, head_size] to `queries` and to the cache.
struct PagedAppend : PagedShape {
  static constexpr std::string_view kName = "paged_append";

  // First applies RoPE to the queries and keys, by `frequencies`, as Rotate does.
  bool rotary = true;
  int rope_pairs = 0;
  float rope_scale = 1;
  // LongRoPE, unless 0: a token whose sequence is longer than this, by `lengths`, i32 [tokens],
  // takes `long_frequencies`.
  int short_positions = 0;

  void fields(auto&& f) {
    PagedShape::fields(f);
    f("rotary", rotary), f("rope_pairs", rope_pairs), f("rope_scale", rope_scale);
    f("short_positions", short_positions);
  }
};

// Writes `y` [tokens, heads, head_size], which is zero for padding. `tile_starts`, i32 [tiles + 1],
// divides the tokens into tiles. A tile is one token of padding, or up to kQueryTileRows / group
// consecutive tokens of one sequence, and all its heads of one group share one read of the cache.
// In f32, a token's result has the same bits however the tokens are divided.
struct PagedAttention : PagedShape {
  static constexpr std::string_view kName = "paged_attention";

  int tiles = 1;  // only guides the choice of a candidate
  // As in AttentionShape.
  int window = 0;
  float scale = 0, soft_cap = 0;

  void fields(auto&& f) {
    PagedShape::fields(f);
    f("tiles", tiles), f("window", window), f("scale", scale), f("soft_cap", soft_cap);
  }
};

std::vector<Candidate> candidates(const PagedAppend& problem, const Target& target);
std::vector<Candidate> candidates(const PagedAttention& problem, const Target& target);
Example<PagedAttention> example(const PagedAttention& problem);
ExampleData example_data(const PagedAttention& problem, std::string_view name,
                         const TensorLookup& tensor);

}  // namespace octile::ops
