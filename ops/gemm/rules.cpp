#include "octile/ops/gemm/rules.h"

#include <algorithm>

#include "octile/compiler/support/error.h"
#include "octile/ops/gemm/config.h"
#include "octile/ops/gemm/epilogue.h"

namespace octile::ops {

BlockShape GemmProblem::a_block() const {
  return block_scaled && !a_tensor_scale ? k1x128 : kPerTensor;
}

BlockShape GemmProblem::b_block() const {
  if (!block_scaled || b_tensor_scale) return kPerTensor;
  return b_row_scales ? k1x128 : k128x128;
}

void GemmProblem::set_operand_blocks(BlockShape of_a, BlockShape of_b) {
  block_scaled = of_a != kPerTensor || of_b != kPerTensor;
  a_tensor_scale = block_scaled && of_a == kPerTensor;
  b_tensor_scale = block_scaled && of_b == kPerTensor;
  b_row_scales = of_b == k1x128;
  require(a_block() == of_a && b_block() == of_b,
          "gemm: `a` may have 1x128 blocks and `b` 1x128 or 128x128, not {}x{} and {}x{}",
          of_a.rows, of_a.columns, of_b.rows, of_b.columns);
}

bool can_write_blocks(const GemmProblem& p, const Target& target) {
  return p.c_blocks.block == k1x128 && !p.transposed_copy && is_fp8(p.a) && !p.b_sparse &&
         !p.epilogue.has_parts() && (target.is_cpu() || target.has(Feature::wgmma));
}

bool can_fuse_epilogue(const GemmProblem& p) {
  if (!p.epilogue.has_parts()) return true;
  if (p.b_is_compressed() || p.grouped_k || p.n % (p.epilogue.takes() * kPartAlignment) != 0)
    return false;
  // A tile of `b` gets its parts as two runs of rows.
  return p.epilogue.takes() == 1 || !(p.b_transposed || p.b_row_scales);
}

bool can_fuse_pairs(const GemmProblem& p) {
  const Pairing pairs = p.epilogue.pairs();
  return !pairs ||
         (kPartAlignment % pairs.period == 0 && p.n % pairs.period == 0 && pairs.unpaired() == 0 &&
          pairs.distance % gemm::kNarrowestChunk == 0 && !p.b_is_compressed() && !p.c_blocks);
}

bool can_fuse_update(const GemmProblem& p, const Target& target) {
  // With more, the factors' tiles would take as much shared memory as a tile of their product.
  const int highest = target.is_cpu() || target.has(Feature::wgmma) ? 64 : 0;
  return p.update_rank == 0 || (p.update_rank > 0 && p.update_rank <= highest && p.a != f32 &&
                                p.groups == 0 && !p.b_is_compressed());
}

}  // namespace octile::ops

namespace octile::ops::gemm {

void validate(const GemmProblem& p, const Target& target) {
  require(p.m >= 0 && p.n >= 0 && p.k >= 0, "gemm: {}x{}x{} is no shape", p.m, p.n, p.k);
  require(is_float(p.a) && (p.a == p.b || (is_fp8(p.a) && is_fp8(p.b))),
          "gemm: the operands must both be FP8 or of one float type, not {} and {}", name_of(p.a),
          name_of(p.b));
  require(is_float(p.output) && is_float(p.activation),
          "gemm: the output and the activations must be of float types");
  require(target.has_fp8() || !(is_fp8(p.a) || has_fp8_epilogue(p)),
          "gemm: {} has no FP8; it needs sm_89 or later", target.name());
  require(!is_fp8(p.a) || !(p.a_transposed || p.b_transposed),
          "gemm: tensor cores cannot transpose FP8; pass a transposed copy");
  require(!p.accumulate || (p.output == f32 && !p.transposed_copy),
          "gemm: only an f32 output with no transposed copy can be accumulated into");
  require(can_fuse_epilogue(p),
          "gemm: the epilogue {} needs parts of a multiple of {} columns, and a dense `b` that is "
          "stored [n, k] if it takes several",
          p.epilogue.id().text(), kPartAlignment);
  require(can_fuse_pairs(p),
          "gemm: the epilogue {} needs a period of {} or {} that divides n, no unpaired "
          "columns, a dense `b`, and no block scales in `c`",
          p.epilogue.id().text(), 2 * kNarrowestChunk, kPartAlignment);
  require(can_fuse_update(p, target),
          "gemm: an update needs sm_90a, a rank of at most 64, and a dense product of 16 bits or "
          "fewer that has no groups");
  require(p.groups >= 0 && (p.groups > 0 || !p.grouped_k),
          "gemm: grouping along K needs a positive number of groups, not {}", p.groups);
  if (p.group_alignment != kGroupAlignment) {
    require(p.group_alignment >= kLeastGroupAlignment && kGroupAlignment % p.group_alignment == 0,
            "gemm: groups can be aligned to a power of two from {} to {}, not to {}",
            kLeastGroupAlignment, kGroupAlignment, p.group_alignment);
    require(p.groups_rows() && !(p.a_transposed || p.b_transposed || p.transposed_copy) &&
                !(p.c_blocks || p.epilogue.has_parts() || p.epilogue.pairs()),
            "gemm: an alignment below {} is for groups of rows, with nothing transposed, and no "
            "parts, pairs or block scales in `c`",
            kGroupAlignment);
  }
  require(
      !p.grouped_k || (p.epilogue.parameters().empty() && !p.transposed_copy && !is_fp8(p.output)),
      "gemm: a product that is grouped along K can only be stored or accumulated");
  require(!(p.skips_m || p.skips_k) ||
              (p.skips_m != p.skips_k && p.groups == 0 && !p.b_is_compressed()),
          "gemm: padding is skipped along M or K, with no groups and a dense `b`");
  const auto is_column_sum = [](const StepParameter& side) {
    return side.is_output && side.kind() == SideOperand::Kind::per_column;
  };
  require(!p.skips_m ||
              !(is_fp8(p.output) || std::ranges::any_of(p.epilogue.parameters(), is_column_sum)),
          "gemm: padding along M would enter an amax or a column's sum");
  require(!p.block_scaled || is_fp8(p.a), "gemm: block scales need FP8 operands");
  require(p.block_scaled ? !(p.b_tensor_scale && (p.a_tensor_scale || p.b_row_scales))
                         : !(p.a_tensor_scale || p.b_tensor_scale),
          "gemm: a tensor scale goes with block_scaled, for the one operand that has no blocks");
  ops::validate(p.c_blocks, p.output);
  require(!p.c_blocks || can_write_blocks(p, target),
          "gemm: only a dense FP8 product on sm_90a writes block scales, which are 1x128, with no "
          "transposed copy and no parts");
  require(!p.b_row_scales || (p.block_scaled && !p.groups_rows()),
          "gemm: b_row_scales needs block_scaled, and no groups of rows");
  require(!p.b_sparse ||
              !(p.a_transposed || p.b_transposed || p.promote || p.block_scaled || p.groups > 0),
          "gemm: a sparse `b` goes with no transposed operand, promotion, block scales or groups");
  require(!p.b_sparse || target.is_cpu() || (target.has_bf16_mma() && p.b != f32),
          "gemm: a sparse `b` needs sm_80 or later and 16-bit or FP8 operands, not {} and {}",
          target.name(), name_of(p.b));
  require(!p.b_packed || (p.b_packed.is_fp4() && p.a == bf16 &&
                          !(p.a_transposed || p.b_transposed || p.grouped_k || p.b_sparse)),
          "gemm: a packed `b` is mxfp4 or nvfp4, beside a BF16 `a`, and is neither sparse, "
          "transposed nor grouped along K");
  require(!p.b_packed || target.is_cpu() || target.has_bf16_mma(),
          "gemm: a packed `b` needs sm_80 or later, not {}", target.name());
}

}  // namespace octile::ops::gemm
