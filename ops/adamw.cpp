#include "octile/ops/adamw.h"

#include <algorithm>

#include "octile/compiler/ir/functions.h"
#include "octile/ops/matrix_output.h"

namespace octile::ops {
namespace {

using namespace ir;

Value bias_correction(Value beta, Value steps) {
  return 1.0F - exp2(log2(beta) * cast(f32, steps));
}

Kernel adamw_kernel(const AdamWUpdate& p, const Tiling& tiling) {
  Builder k("adamw", tiling.options());
  const Global weights = k.inout("weight", f32, {dynamic, p.columns});
  const Global first_moments = k.inout("first_moment", f32, {dynamic, p.columns});
  const Global second_moments = k.inout("second_moment", f32, {dynamic, p.columns});
  const Global gradients = k.input("gradient", f32, {dynamic, p.columns});
  const Value rate = k.input("learning_rate", f32, {1}).load({0});
  const Value factor = k.input("factor", f32, {1}).load({0});
  const Value applies = k.input("skip", i32, {1}).load({0}) == 0;
  const Value steps = k.input("counts", i32, {2}).load({0});
  const Value beta1 = k.scalar("beta1", f32);
  const Value beta2 = k.scalar("beta2", f32);
  const Value epsilon = k.scalar("epsilon", f32);
  const Value kept = 1.0F - rate * k.scalar("weight_decay", f32);
  std::optional<MatrixOutput> copy;
  if (p.copy != f32) copy.emplace(k, tiling, p.copy, p.columns, p.transposed_copy);

  const Value step_size = rate / bias_correction(beta1, steps);
  const Value unbias = rsqrt(bias_correction(beta2, steps));
  const Value column = assign_strips(k, tiling, weights.extent(0), p.columns);
  for_each_tile_in_strip(k, tiling, weights.extent(0), [&](Value row) {
    const Index at = {row, column};
    const Value weight = weights.load(at, tiling.tile);
    const Value gradient = gradients.load(at, tiling.tile) * factor;
    const Value first = first_moments.load(at, tiling.tile) * beta1 + gradient * (1.0F - beta1);
    const Value second =
        second_moments.load(at, tiling.tile) * beta2 + gradient * gradient * (1.0F - beta2);
    const Value moved =
        weight * kept - first * step_size * reciprocal(sqrt(second) * unbias + epsilon);
    k.when(applies, [&] {
      first_moments.store(at, first);
      second_moments.store(at, second);
      weights.store(at, moved);
    });
    if (copy) copy->store(row, column, select(applies, moved, weight));
  });
  if (copy) copy->finish();
  return k.finish();
}

std::vector<Tiling> tilings(const AdamWUpdate& p, const Target& target) {
  if (target.is_cpu()) return {interpreter_tiling(std::min(p.columns, 256))};
  const auto block = [&](Shape tile, int warps) {
    return block_tiling(target, p.columns, tile, warps);
  };
  // 32 rows of FP8 fill a sector of the transposed copy.
  if (p.transposed_copy) return {block({32, 64}, 4), block({32, 128}, 8), block({64, 64}, 8)};
  return {block({4, 256}, 4), block({8, 256}, 4), block({8, 256}, 8)};
}

}  // namespace

std::vector<Candidate> candidates(const AdamWUpdate& problem, const Target& target) {
  require_float_matrix(AdamWUpdate::kName, problem.columns, problem.copy);
  return tiled_candidates(tilings(problem, target), [problem](const Tiling& tiling) {
    return plan_of(adamw_kernel(problem, tiling));
  });
}

}  // namespace octile::ops
