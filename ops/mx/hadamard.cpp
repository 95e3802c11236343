#include "octile/ops/mx/hadamard.h"

#include "octile/compiler/ir/functions.h"
#include "octile/ops/tiling.h"

namespace octile::ops {
namespace {

using namespace ir;

constexpr int kSize = HadamardTransform::kSize;

// Sylvester's matrix over its norm, with some columns negated.
Value transform_matrix(Builder& k) {
  constexpr int kNegated = 0b1101'0111'1110'1000;  // Transformer Engine fixes its random signs
  const Value column = k.column_indices(kSize);
  Value parity = k.row_indices(kSize) & column;
  for (const int shift : {2, 1}) parity = parity ^ (parity >> shift);
  return cast(bf16, select(((parity ^ (kNegated >> column)) & 1) != 0, -0.25F, 0.25F));
}

Kernel transform_kernel(const HadamardTransform& p, const Tiling& tiling) {
  Builder k("hadamard_transform", tiling.options());
  const Global x = k.input("x", bf16, {dynamic, p.columns});
  const Global y = k.output("y", bf16, {dynamic, p.columns});
  const Value column = assign_strips(k, tiling, y.extent(0), p.columns);
  const Value matrix = transform_matrix(k);
  for_each_tile_in_strip(k, tiling, y.extent(0), [&](Value row) {
    y.store({row, column}, cast(bf16, dot(matrix, x.load({row, column}, tiling.tile))));
  });
  return k.finish();
}

}  // namespace

std::vector<Candidate> candidates(const HadamardTransform& p, const Target& target) {
  require_float_matrix(HadamardTransform::kName, p.columns, bf16);
  const Tiling tiling = target.is_cpu() ? Tiling{.tile = {kSize, 128}, .programs = 64}
                                        : block_tiling(target, p.columns, {kSize, 64}, 1);
  return kernel_candidates(transform_kernel, p, {tiling});
}

}  // namespace octile::ops
