#pragma once

#include "octile/ops/plan.h"
#include "octile/ops/quant_format.h"

// Moving tokens to the rows of their experts, and back. A permutation is four i32 tensors:
//   rows        [tokens, choices]: each token's rows, then -1s
//   sources     [size]: token * choices + choice, or -1 for a row that holds no token
//   counts      [groups]
//   group_ends  [groups]: multiples of the alignment, and at most `size`
// `probabilities` is f32 [tokens, choices]. No contents of any tensor can cause a stray access.
namespace octile::ops {

// The elements of `status`, i32 and zero at first, which an op that makes a permutation raises.
enum PermutationStatus : std::uint8_t {
  kRowsNeeded,
  kBadEntry,  // one more than the last token or chunk whose entry in the map makes no sense
  kPermutationStatusSize,
};

// Makes a permutation from `routing` [tokens, choices], of any alignment: i32 ids of experts or -1,
// or with `by_mask` a column for each expert.
struct Route {
  static constexpr std::string_view kName = "route";

  int experts = 64, choices = 8;
  int alignment = 1;
  bool by_mask = false;
  DType map = i32;

  void fields(auto&& f) {
    f("experts", experts), f("choices", choices), f("alignment", alignment);
    f("by_mask", by_mask), f("map", map);
  }
};

// Makes a permutation of one choice, whose group j is chunk `order`[j] of consecutive chunks of
// `sizes`. Rows after the last chunk stay in place, or with an alignment are dropped.
struct SortChunks {
  static constexpr std::string_view kName = "sort_chunks";

  int chunks = 64;
  int alignment = 1;
  bool reordered = true;  // without it there is no `order`

  void fields(auto&& f) {
    f("chunks", chunks), f("alignment", alignment), f("reordered", reordered);
  }
};

struct RowMove {
  int width = 4096, choices = 8;
  DType input = bf16, output = bf16;
  bool weighted = false;  // multiplies each row by its probability

  void fields(auto&& f) {
    f("width", width), f("choices", choices), f("input", input), f("output", output);
    f("weighted", weighted);
  }
};

// Copies `x` [tokens, width] to `y` [size, width], whose other rows become zero. A cast to FP8
// takes the TileQuantizer "y".
struct Permute : RowMove {
  static constexpr std::string_view kName = "permute";

  BlockScaling blocks;
  bool plain_copy = true, transposed_copy = false;  // `y_transposed`; not of an FP8 `x`

  void fields(auto&& f) {
    RowMove::fields(f), blocks.fields(f);
    f("plain_copy", plain_copy), f("transposed_copy", transposed_copy);
  }
};

// Sums each token's rows of `x` [size, width] into `y` [tokens, width]. An FP8 `x` is multiplied by
// `x_inverse_scale`, f32 [1], or with `block_scaled` [width / 128, size].
struct Unpermute : RowMove {
  static constexpr std::string_view kName = "unpermute";

  bool block_scaled = false;
  bool residual = false;  // adds `residual`, which is like `y`

  void fields(auto&& f) {
    RowMove::fields(f), f("block_scaled", block_scaled), f("residual", residual);
  }
};

// Stores the dot product of each row of `by_token` with each of its rows of `by_row` in
// `d_probabilities`, whose other elements are left alone.
struct ProbabilityGradient {
  static constexpr std::string_view kName = "probability_gradient";

  int width = 4096, choices = 8;
  DType element = bf16;

  void fields(auto&& f) { f("width", width), f("choices", choices), f("element", element); }
};

// Fills `by_row`, f32 [size], from `probabilities`; or with `backward`, those that it stands for.
struct PermuteProbabilities {
  static constexpr std::string_view kName = "permute_probabilities";

  bool backward = false;

  void fields(auto&& f) { f("backward", backward); }
};

// Fills `y`, f32 [blocks, size], from the columns of `x` [blocks, tokens].
struct PermuteScales {
  static constexpr std::string_view kName = "permute_scales";

  int choices = 8;

  void fields(auto&& f) { f("choices", choices); }
};

std::vector<Candidate> candidates(const Route& problem, const Target& target);
std::vector<Candidate> candidates(const SortChunks& problem, const Target& target);
std::vector<Candidate> candidates(const Permute& problem, const Target& target);
std::vector<Candidate> candidates(const Unpermute& problem, const Target& target);
std::vector<Candidate> candidates(const ProbabilityGradient& problem, const Target& target);
std::vector<Candidate> candidates(const PermuteProbabilities& problem, const Target& target);
std::vector<Candidate> candidates(const PermuteScales& problem, const Target& target);

}  // namespace octile::ops
