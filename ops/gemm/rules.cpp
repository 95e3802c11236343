#include "octile/ops/gemm/rules.h"

#include "octile/compiler/support/error.h"

namespace octile::ops::gemm {

void validate(const GemmProblem& p, const Target& target) {
  require(p.m >= 0 && p.n >= 0 && p.k >= 0, "gemm: {}x{}x{} is no shape", p.m, p.n, p.k);
  require(is_float(p.a) && (p.a == p.b || (is_fp8(p.a) && is_fp8(p.b))),
          "gemm: the operands must both be FP8 or of one float type, not {} and {}", name_of(p.a),
          name_of(p.b));
  require(is_float(p.output) && is_float(p.activation),
          "gemm: the output and the activations must be of float types");
  require(target.has_fp8() || !(is_fp8(p.a) || is_fp8(p.output) || is_fp8(p.activation)),
          "gemm: {} has no FP8; it needs sm_89 or later", target.name());
  require(!is_fp8(p.a) || !(p.a_transposed || p.b_transposed),
          "gemm: tensor cores cannot transpose FP8; pass a transposed copy");
  require(!p.accumulate || (p.output == f32 && !p.transposed_copy),
          "gemm: only an f32 output with no transposed copy can be accumulated into");
  require(!p.keep_preactivation || !p.gelu_gradient,
          "gemm: `preactivation` cannot be both written and read");
  require(p.groups >= 0 && (p.groups > 0 || !p.grouped_terms),
          "gemm: grouped terms need a positive number of groups, not {}", p.groups);
  require(!p.grouped_terms || !(p.bias || p.keep_preactivation || p.gelu_gradient || p.residual ||
                                p.column_sums || p.transposed_copy || is_fp8(p.output)),
          "gemm: a product with grouped terms can only be stored or accumulated");
  require(!p.block_scaled || is_fp8(p.a), "gemm: block scales need FP8 operands");
  require(!p.b_row_scales || (p.block_scaled && !p.groups_rows()),
          "gemm: b_row_scales needs block_scaled, and no groups of rows");
  require(!p.b_sparse ||
              !(p.a_transposed || p.b_transposed || p.promote || p.block_scaled || p.groups > 0),
          "gemm: a sparse `b` goes with no transposed operand, promotion, block scales or groups");
  require(!p.b_sparse || target.is_cpu() || (target.has_bf16_mma() && p.b != f32),
          "gemm: a sparse `b` needs sm_80 or later and 16-bit or FP8 operands, not {} and {}",
          target.name(), name_of(p.b));
}

}  // namespace octile::ops::gemm
