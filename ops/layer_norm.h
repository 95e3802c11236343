#pragma once

#include "octile/ops/example.h"
#include "octile/ops/plan.h"
#include "octile/ops/quant_format.h"

namespace octile::ops {

// Normalises each row of `x` [rows, width] to the MatrixOutput `y`, with `gain` and `bias`, f32
// [width], and the scalar `epsilon`. Writes `mean` and `inverse_deviation`, f32 [rows].
struct LayerNormForward {
  static constexpr std::string_view kName = "layer_norm_forward";

  int rows = 4096, width = 768;
  DType element = bf16, output = bf16;
  bool rms = false;  // RMSNorm: there is no `mean` and no `bias`
  BlockScaling blocks;
  bool plain_copy = true, transposed_copy = false;  // only blocks have a choice

  void fields(auto&& f) {
    f("rows", rows), f("width", width), f("element", element), f("output", output), f("rms", rms);
    blocks.fields(f), f("plain_copy", plain_copy), f("transposed_copy", transposed_copy);
  }
};

// Writes the same `y` in any orientation, with `mean` and `inverse_deviation` given.
struct Normalize : LayerNormForward {
  static constexpr std::string_view kName = "normalize";
};

// Reads `d_y`, `x`, `gain`, `mean` and `inverse_deviation`. Writes `d_x`, and adds to `d_gain` and
// `d_bias` in a fixed order.
struct LayerNormBackward {
  static constexpr std::string_view kName = "layer_norm_backward";

  int rows = 4096, width = 768;
  DType element = bf16;
  bool residual = false;  // adds `d_residual` [rows, width] to `d_x`
  bool rms = false;       // there is no `mean` and no `d_bias`

  void fields(auto&& f) {
    f("rows", rows), f("width", width), f("element", element), f("residual", residual),
        f("rms", rms);
  }
};

std::vector<Candidate> candidates(const LayerNormForward& problem, const Target& target);
std::vector<Candidate> candidates(const Normalize& problem, const Target& target);
std::vector<Candidate> candidates(const LayerNormBackward& problem, const Target& target);
inline Example<LayerNormForward> example(const LayerNormForward& problem) {
  return row_example(problem, problem.blocks, problem.width);
}
inline Example<Normalize> example(const Normalize& problem) {
  return row_example(problem, problem.blocks, problem.width);
}
inline Example<LayerNormBackward> example(const LayerNormBackward& problem) {
  return row_example(problem);
}

}  // namespace octile::ops
