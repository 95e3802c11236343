#pragma once

#include "octile/compiler/ir/builder.h"
#include "octile/ops/plan.h"

namespace octile::ops {

// Rotary positions, in place on `x` [batch, heads, length, head_size]. Elements i and
// i + head_size / 2 form a pair, which turns by its position times `frequencies`[i], in f32.
struct Rotate {
  static constexpr std::string_view kName = "rotate";

  int head_size = 128;
  DType element = bf16;
  bool inverse = false;  // turns the other way, as a gradient must

  void fields(auto&& f) { f("head_size", head_size), f("element", element), f("inverse", inverse); }
};

std::vector<Candidate> candidates(const Rotate& problem, const Target& target);

// A tile of turns by `positions` times `frequencies` radians.
class Rotation {
 public:
  Rotation(ir::Value positions, ir::Value frequencies);

  // `across` is the pair turned by a right angle: minus its second half, or its first half.
  [[nodiscard]] ir::Value apply(ir::Value x, ir::Value across) const;

 private:
  ir::Value cosine_, sine_;
};

}  // namespace octile::ops
