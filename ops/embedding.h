#pragma once

#include "octile/ops/plan.h"

// `tokens` is i32 [batch, length], of any alignment. An id outside the table stands for zeros.
namespace octile::ops {

struct EmbeddingShape {
  int width = 768;
  DType element = bf16;
  bool positions = true;  // whether there is a table of them
  float scale = 1;        // of a token's row

  void fields(auto&& f) {
    f("width", width), f("element", element), f("positions", positions), f("scale", scale);
  }
};

// y[b, p] = scale * token_table[tokens[b, p]] + position_table[p]. The tables are [any, width].
struct EmbeddingForward : EmbeddingShape {
  static constexpr std::string_view kName = "embedding_forward";

  DType table = f32;
  bool shifted = false;  // positions count from `first_position`, i32 [1]

  void fields(auto&& f) { EmbeddingShape::fields(f), f("table", table), f("shifted", shifted); }
};

// Adds `d_y` [batch, length, width] to `d_token_table` and `d_position_table`, both f32.
struct EmbeddingBackward : EmbeddingShape {
  static constexpr std::string_view kName = "embedding_backward";

  bool deterministic = false;  // adds in a fixed order, which is slower
  bool padding = false;        // the token `padding_token`, an i32 scalar, gets no gradient

  void fields(auto&& f) {
    EmbeddingShape::fields(f), f("deterministic", deterministic), f("padding", padding);
  }
};

std::vector<Candidate> candidates(const EmbeddingForward& problem, const Target& target);
std::vector<Candidate> candidates(const EmbeddingBackward& problem, const Target& target);

}  // namespace octile::ops
