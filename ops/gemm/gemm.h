#pragma once

#include "octile/ops/plan.h"

namespace octile::ops {

// c[m, n] = epilogue(a[m, k] * b[n, k]^T), for any m, n and k. Arguments:
//   a, b                              both FP8, or of one type
//   a_inverse_scale, b_inverse_scale  f32 [1], with FP8 operands
//   c                                 [m, n] of `output`
// and those that the epilogue's steps name. The steps run in the order of their members.
struct GemmProblem {
  static constexpr std::string_view kName = "gemm";

  int m = 0, n = 0, k = 0;  // only guide the choice of a candidate
  DType a = bf16, b = bf16;
  bool a_transposed = false;  // `a` is stored [k, m]; not for FP8
  bool b_transposed = false;  // `b` is stored [k, n]; not for FP8
  bool promote = false;       // FP8: move the tensor cores' short sum into FP32 every 128 terms

  DType activation = bf16;     // of `preactivation` and `residual`
  bool bias = false;           // adds `bias`, f32 [n]
  bool keep_preactivation = false;  // writes `preactivation` [m, n]
  bool gelu = false;
  bool gelu_gradient = false;  // multiplies by GELU's derivative at `preactivation` [m, n]
  bool residual = false;       // adds `residual` [m, n]
  bool column_sums = false;    // adds each column's sum to `column_sums`, f32 [n], atomically
  DType output = bf16;         // FP8 takes the ScalingSlot "c"
  bool transposed_copy = false;  // also writes `c_transposed` [n, m]
  bool accumulate = false;     // adds to an f32 `c`

  void fields(auto&& f) {
    f("m", m), f("n", n), f("k", k), f("a", a), f("b", b);
    f("a_transposed", a_transposed), f("b_transposed", b_transposed), f("promote", promote);
    f("activation", activation), f("bias", bias), f("keep_preactivation", keep_preactivation);
    f("gelu", gelu), f("gelu_gradient", gelu_gradient), f("residual", residual);
    f("column_sums", column_sums), f("output", output), f("transposed_copy", transposed_copy);
    f("accumulate", accumulate);
  }
};

std::vector<Candidate> candidates(const GemmProblem& problem, const Target& target);

}  // namespace octile::ops
