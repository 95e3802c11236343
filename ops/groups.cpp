#include "octile/ops/groups.h"

#include "octile/compiler/ir/functions.h"
#include "octile/ops/gemm/gemm.h"
#include "octile/ops/tiling.h"

namespace octile::ops {
namespace {

using namespace ir;

Kernel group_sums_kernel(const GroupSums& p, const Tiling& tiling) {
  Builder k("group_sums", tiling.options());
  const Global x = k.input("x", p.element, {dynamic, p.columns});
  const Global ends = k.input("group_ends", i32, {dynamic});
  const Global result = k.inout("column_sums", f32, {dynamic, p.columns});
  k.grid(ceil_div(p.columns, tiling.tile.columns), ends.extent(0));

  const Value column = k.program_id(0) * tiling.tile.columns;
  const Value group = k.program_id(1);
  const Variable sums = k.variable(k.full({f32, tiling.tile}, 0.0F));
  // The end before the first lies outside the tensor, and so reads as zero.
  k.loop(ends.load({group - 1}), ends.load({group}), tiling.tile.rows,
         [&](Value row) { sums.set(sums + cast(f32, x.load({row, column}, tiling.tile))); });
  result.atomic(Combiner::add, {group, column}, sum(sums, 0));
  return k.finish();
}

Kernel extend_last_group_kernel() {
  Builder k("extend_last_group", {.warps = 1});
  const Global ends = k.inout("group_ends", i32, {dynamic});
  k.grid(1);
  ends.store({ends.extent(0) - 1}, k.scalar("rows", i32));
  return k.finish();
}

}  // namespace

std::vector<Candidate> candidates(const ExtendLastGroup& /*problem*/, const Target& /*target*/) {
  return {{"default", [] { return plan_of(extend_last_group_kernel()); }}};
}

std::vector<Candidate> candidates(const GroupSums& problem, const Target& target) {
  require_float_matrix(GroupSums::kName, problem.columns, problem.element);
  // Narrow strips, since they are all that one large group is divided into.
  const Tiling tiling{{kGroupAlignment, target.is_cpu() ? 64 : 32}};
  return kernel_candidates(group_sums_kernel, problem, {tiling});
}

}  // namespace octile::ops
