#pragma once

#include "octile/compiler/ir/builder.h"
#include "octile/ops/plan.h"

namespace octile::ops {

// RoPE, in place on `x` [batch, heads, length, head_size]. Elements i and i + pairs form a pair,
// which is rotated by its position times `frequencies`[i], in f32.
struct Rotate {
  static constexpr std::string_view kName = "rotate";

  int head_size = 128;
  DType element = bf16;
  bool inverse = false;  // the transposed rotation, as a gradient needs
  int pairs = 0;         // 0 for head_size / 2; with fewer, the rest of a head stays as it is
  float scale = 1;       // of the cosines and sines
  // Takes `cu_seqlens`, i32 [sequences + 1]: positions restart at each of those rows.
  bool packed = false;

  void fields(auto&& f) {
    f("head_size", head_size), f("element", element), f("inverse", inverse), f("pairs", pairs);
    f("scale", scale), f("packed", packed);
  }
};

// Writes `positions`, f32 [tokens]: where each token lies in its sequence. A sequence has `length`
// tokens, which lie `rows_apart` rows from one another.
struct TokenPositions {
  static constexpr std::string_view kName = "token_positions";

  bool packed = false;  // takes `cu_seqlens` in place of those two, as Rotate does

  void fields(auto&& f) { f("packed", packed); }
};

std::vector<Candidate> candidates(const Rotate& problem, const Target& target);
std::vector<Candidate> candidates(const TokenPositions& problem, const Target& target);

// How many pairs a head has, given a problem's field of that name. Rejects what makes no sense.
int rope_pairs(int head_size, int pairs, float scale);

// A tile of rotations by `positions` times `frequencies` radians.
class Rotation {
 public:
  Rotation(ir::Value positions, ir::Value frequencies, float scale = 1);

  [[nodiscard]] Rotation scaled(const ir::Operand& factor) const;
  // `across` is the pair rotated by a right angle: minus its second half, or its first half.
  [[nodiscard]] ir::Value apply(ir::Value x, ir::Value across) const;

 private:
  ir::Value cosine_, sine_;
};

}  // namespace octile::ops
