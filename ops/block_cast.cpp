#include "octile/ops/block_cast.h"

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/support/error.h"
#include "octile/ops/matrix_output.h"

namespace octile::ops {
namespace {

using namespace ir;

Kernel block_cast_kernel(const BlockCast& p, const Tiling& tiling) {
  Builder k("block_cast", tiling.options());
  const Global x = k.input("x", p.input, {dynamic, dynamic, p.columns});
  const TileQuantizer quantizer =
      TileQuantizer(k, "y", p.output, p.blocks(), orientation_of(p.plain_copy, p.transposed_copy))
          .start(tiling.tile, /*amax_by_row=*/false);
  const int across = ceil_div(p.columns, p.block_size);
  k.grid(ceil_div(x.extent(1), p.block_size) * across, x.extent(0));

  const Value matrix = k.program_id(1);
  const Value row = k.program_id(0) / across * p.block_size;
  const Value column = k.program_id(0) % across * p.block_size;
  const Value values = cast(f32, x.load({matrix, row, column}, tiling.tile));
  if (p.column_sums) {
    k.inout("column_sums", f32, {p.columns}).atomic(Combiner::add, {column}, sum(values, 0));
  }
  quantizer.write(values, {row, column, matrix}, [&](Value elements, bool is_transposed) {
    if (is_transposed) {
      k.output("y_transposed", p.output, {dynamic, p.columns, dynamic})
          .store({matrix, column, row}, transpose(elements));
    } else {
      k.output("y", p.output, {dynamic, dynamic, p.columns}).store({matrix, row, column}, elements);
    }
  });
  quantizer.finish();
  return k.finish();
}

}  // namespace

std::vector<Candidate> candidates(const BlockCast& problem, const Target& target) {
  require_float_matrix(BlockCast::kName, problem.columns, problem.input);
  require(is_fp8(problem.output), "block_cast makes e4m3 or e5m2, not {}", name_of(problem.output));
  require(problem.plain_copy || problem.transposed_copy, "a cast must write at least one copy");
  validate(problem.blocks(), problem.output);
  return kernel_candidates(block_cast_kernel, problem,
                           scale_block_tilings(target, problem.blocks().block));
}

}  // namespace octile::ops
