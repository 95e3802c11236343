#include "octile/ops/gradient_norm.h"

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/support/error.h"
#include "octile/ops/tiling.h"

namespace octile::ops {
namespace {

using namespace ir;

Kernel sum_of_squares_kernel(const SumOfSquares& p, const Tiling& tiling) {
  Builder k("sum_of_squares", tiling.options());
  const Global partials = k.output("partials", f32, {dynamic});
  k.grid(partials.extent(0));

  const Variable squares = k.variable(k.full({f32, {tiling.tile.rows, 1}}, 0.0F));
  for (int i = 0; i < p.matrices; ++i) {
    const Global x = k.input(std::string(SumOfSquares::kInputs[i]), p.element, {dynamic, dynamic});
    const Value unit =
        is_fp8(p.element)
            ? k.input(std::string(SumOfSquares::kInverseScales[i]), f32, {1}).load({0})
            : k.constant(1.0F);
    for_each_tile(x, tiling.tile, [&](Value row, Value column) {
      const Value values = cast(f32, x.load({row, column}, tiling.tile));
      squares.set(squares + sum(values * values, 1) * unit * unit);
    });
  }
  partials.store({k.program_id(0)}, sum(squares));
  return k.finish();
}

Kernel gradient_clip_kernel() {
  constexpr Shape kTile{8, 1024};
  Builder k("gradient_clip", {.warps = 8});
  const Global partials = k.input("partials", f32, {dynamic, dynamic});
  const Value limit = k.scalar("limit", f32);
  const Global non_finite = k.inout("non_finite", i32, {1});
  const Global counts = k.inout("counts", i32, {2});
  k.grid(1);

  const Value raised = non_finite.load({0}) != 0;
  const Variable sums = k.variable(k.full({f32, kTile}, 0.0F));
  for_each_tile(partials, kTile, [&](Value row, Value column) {
    sums.set(sums + partials.load({row, column}, kTile));
  });
  const Value norm = sqrt(sum(sums));
  const Value skip = select(raised | !is_finite(norm), 1, 0);

  k.output("norm", f32, {1}).store({0}, norm);
  k.output("factor", f32, {1})
      .store({0}, select((limit > 0.0F) & (norm > limit), limit / norm, 1.0F));
  k.output("skip", i32, {1}).store({0}, skip);
  counts.atomic(Combiner::add, {skip}, 1);
  non_finite.store({0}, 0);
  return k.finish();
}

}  // namespace

std::vector<Candidate> candidates(const SumOfSquares& problem, const Target& target) {
  require(problem.matrices >= 1 && problem.matrices <= SumOfSquares::kInputs.size(),
          "sum_of_squares takes 1 to {} matrices, not {}", SumOfSquares::kInputs.size(),
          problem.matrices);
  require_floats(SumOfSquares::kName, problem.element);
  const Shape tile = is_fp8(problem.element) ? Shape{32, 512} : Shape{16, 256};
  const Tiling tiling =
      target.is_cpu() ? interpreter_tiling(128) : Tiling{.tile = tile, .warps = 8, .occupancy = 4};
  return kernel_candidates(sum_of_squares_kernel, problem, {tiling});
}

std::vector<Candidate> candidates(const GradientClip& /*problem*/, const Target& /*target*/) {
  return {{"default", [] { return plan_of(gradient_clip_kernel()); }}};
}

}  // namespace octile::ops
