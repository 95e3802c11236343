#pragma once

#include "octile/ops/epilogue/step_list.h"
#include "octile/ops/example.h"
#include "octile/ops/mx/format.h"
#include "octile/ops/plan.h"

namespace octile::ops {

inline constexpr int kGroupAlignment = 128;
inline constexpr int kLeastGroupAlignment = 16;     // of a forward product
inline constexpr int kScaleBlock = k1x128.columns;  // the interval of promotion
inline constexpr int kPartAlignment = 128;
inline constexpr int kDecodingTokens = 16;  // the narrowest tile's
inline constexpr int kFewTokens = 64;       // with which the time goes into reading `b`

// c[m, n] = epilogue(a[m, k] * b[n, k]^T), for any m, n and k. Arguments:
//   a, b                              both FP8, or of one type
//   a_inverse_scale, b_inverse_scale  f32 [1], with FP8 operands or `scaled`
//   c                                 [m, n] of `output`
// and the epilogue's StepParameters.
//
// An epilogue whose rows have several parts makes `c` wider or narrower than the product. Each part
// must then have a multiple of kPartAlignment columns, at launch as well as in `n`.
//
// With `groups`, one launch does a product for each group. `group_ends`, i32 [groups], is read on
// the device: rising multiples of `group_alignment`, between which the padding is zero. It divides
//   the rows of `a` and `c`: then `b` and what is per column have a leading group axis, and the
//     rows past the last end are left alone; or
//   with `grouped_k`, the K dimension: then `c` has that axis, and an empty group gives zeros.
// An inverse scale is then f32 [1] or [groups].
//
// With `block_scaled`, FP8 operands have an inverse scale for each kScaleBlock of K:
//   a_inverse_scale  f32 [k / 128, m]
//   b_inverse_scale  f32 [n / 128, k / 128], with b's group axis; or with `b_row_scales`
//                    [k / 128, n], which goes with `grouped_k` or no groups
// With `a_tensor_scale` or `b_tensor_scale`, that one operand has a single scale all the same.
//
// With `skips_m` or `skips_k`, `real_rows`, i32 [1], is read on the device: a multiple of
// kGroupAlignment, from which on that dimension is padding and costs no time. The padding of the
// operands may hold anything, and so may that of the results, but with no real rows `skips_m`
// writes nothing.
//
// With `b_sparse`, `b` and `b_positions` are a 2:4 matrix as CompressSparse writes it.
//
// With `b_packed`, `b` and `b_scales` are an FP4 matrix as PackFp4 writes it, which is widened to
// BF16 in registers. Both have the group axis.
//
// With `update_rank`, a second product is added before the epilogue, as LoRA needs: `a_update`,
// bf16 [m, rank], by the transpose of `b_update`, bf16 [n, rank].
//
// With `b_invariant`, no kernel that may still be running writes `b`, its positions or its packed
// scales. They then start to arrive while the kernel before makes `a`, and leave L2 first.
struct GemmProblem {
  static constexpr std::string_view kName = "gemm";

  int m = 0, n = 0, k = 0;  // only guide the choice of a candidate
  DType a = bf16, b = bf16;
  bool a_transposed = false;  // `a` is stored [k, m]; not for FP8
  bool b_transposed = false;  // `b` is stored [k, n]; not for FP8
  bool promote = false;       // FP8: move the tensor cores' short sum into FP32 every 128 of K

  int groups = 0;
  int group_alignment = kGroupAlignment;
  bool grouped_k = false;
  bool block_scaled = false;
  bool b_row_scales = false;
  bool b_sparse = false;
  bool skips_m = false, skips_k = false;
  bool a_tensor_scale = false, b_tensor_scale = false;
  bool scaled = false;  // operands that are wider than FP8 have inverse scales too
  MxFormat b_packed;
  int update_rank = 0;  // at most; see can_fuse_update
  bool b_invariant = false;

  StepList epilogue;
  DType activation = bf16;       // of the epilogue's matrices
  DType output = bf16;           // FP8 takes the TileQuantizer "c"
  bool transposed_copy = false;  // also writes `c_transposed` [n, m]
  bool accumulate = false;       // adds to an f32 `c`
  BlockScaling c_blocks;         // see can_write_blocks

  [[nodiscard]] bool groups_rows() const { return groups > 0 && !grouped_k; }
  // Such a `b` can only be the tensor cores' left operand.
  [[nodiscard]] bool b_is_compressed() const { return b_sparse || b_packed; }
  // The operands' blocks, which the flags above spell. The setter rejects any that they cannot.
  [[nodiscard]] BlockShape a_block() const;
  [[nodiscard]] BlockShape b_block() const;
  void set_operand_blocks(BlockShape of_a, BlockShape of_b);

  void fields(auto&& f) {
    f("m", m), f("n", n), f("k", k), f("a", a), f("b", b);
    f("a_transposed", a_transposed), f("b_transposed", b_transposed), f("promote", promote);
    f("activation", activation), f("epilogue", epilogue), f("output", output);
    f("transposed_copy", transposed_copy), f("accumulate", accumulate), f("groups", groups);
    f("grouped_terms", grouped_k), f("block_scaled", block_scaled);
    f("b_row_scales", b_row_scales), f("b_sparse", b_sparse);
    f("a_tensor_scale", a_tensor_scale), f("b_tensor_scale", b_tensor_scale), c_blocks.fields(f);
    f("skips_m", skips_m), f("skips_k", skips_k), f("scaled", scaled), f("b_packed", b_packed);
    f("group_alignment", group_alignment), f("update_rank", update_rank);
    f("b_invariant", b_invariant);
  }
};

// As token_bucket, for `m`. Decoding has a bucket of its own, and with a sparse `b` narrower tiles.
inline int gemm_token_bucket(std::int64_t tokens) {
  return tokens <= kDecodingTokens ? kDecodingTokens : token_bucket(tokens);
}

// False if the epilogue's parts do not suit the operands. The steps from the first that has parts
// must then be left to a Cast.
bool can_fuse_epilogue(const GemmProblem& problem);
// The same for its pairs, which need tiles of whole periods, and chunks that are not too narrow.
bool can_fuse_pairs(const GemmProblem& problem);
// Whether `update_rank` suits the operands and the target.
bool can_fuse_update(const GemmProblem& problem, const Target& target);
// Whether a consumer's chunk holds whole `c_blocks`. It is 64 rows high, so it never holds those of
// a transposed copy.
bool can_write_blocks(const GemmProblem& problem, const Target& target);

std::vector<Candidate> candidates(const GemmProblem& problem, const Target& target);
Example<GemmProblem> example(const GemmProblem& problem);
ExampleData example_data(const GemmProblem& problem, std::string_view name,
                         const TensorLookup& tensor);

}  // namespace octile::ops
