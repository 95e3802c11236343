#include "octile/ops/random_fill.h"

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/ir/random.h"
#include "octile/ops/tiling.h"

namespace octile::ops {
namespace {

using namespace ir;

Kernel random_fill_kernel(const RandomFill& p, const Tiling& tiling) {
  Builder k("random_fill", tiling.options());
  const Global y = k.output("y", p.element, {dynamic, dynamic});
  const Value seed = k.scalar("seed", i64);
  const Value offset = k.scalar("offset", i64);
  const Value average = k.scalar("mean", f32);
  const Value deviation = k.scalar("deviation", f32);
  k.grid(tiling.programs);

  for_each_tile(y, tiling.tile, [&](Value row, Value column) {
    const Value rows = cast(i64, row + k.row_indices(tiling.tile.rows));
    const Value columns = cast(i64, column + k.column_indices(tiling.tile.columns));
    const Value draws = random_normal(seed, offset + rows * cast(i64, y.extent(1)) + columns);
    y.store({row, column}, cast(p.element, draws * deviation + average));
  });
  return k.finish();
}

}  // namespace

std::vector<Candidate> candidates(const RandomFill& problem, const Target& target) {
  require_floats(RandomFill::kName, problem.element);
  const Tiling tiling = target.is_cpu() ? Tiling{{16, 64}, 4, interpreter_tiling(1).programs}
                                        : block_tiling(target, 128, {4, 128}, 4);
  return kernel_candidates(random_fill_kernel, problem, {tiling});
}

}  // namespace octile::ops
