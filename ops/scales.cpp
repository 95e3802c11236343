#include "octile/ops/scales.h"

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/support/error.h"
#include "octile/ops/scaling_slot.h"
#include "octile/ops/tiling.h"

namespace octile::ops {
namespace {

using namespace ir;

Kernel partial_amax_kernel(const Amax& p, const Tiling& tiling) {
  Builder k("partial_amax", tiling.options());
  const Global x = k.input("x", p.element, {dynamic, dynamic});
  const Global partials = k.output("partials", f32, {tiling.programs});
  k.grid(tiling.programs);

  const Variable largest = k.variable(k.full({f32, tiling.tile}, 0.0F));
  for_each_tile(x, tiling.tile, [&](Value row, Value column) {
    largest.set(maximum(largest, abs(cast(f32, x.load({row, column}, tiling.tile)))));
  });
  partials.store({k.program_id(0)}, max(largest));
  return k.finish();
}

Kernel scale_from_amax_kernel(const Amax& p, int partial_count) {
  Builder k("scale_from_amax");
  const Global partials = k.input("partials", f32, {partial_count});
  k.grid(1);

  const Value amax = max(partials.load({0}, {1, round_up(partial_count, 512)}));
  k.output("amax", f32, {1}).store({0}, amax);
  k.output("scale", f32, {1}).store({0}, scale_to_fill(p.format, amax));
  return k.finish();
}

Kernel scale_update_kernel(const ScaleUpdate& p) {
  constexpr Shape kWindow{16, 32};
  constexpr Shape kRow{1, kWindow.columns};
  Builder k("scale_update", {.warps = 1});  // rows move in place, so no warp may run ahead
  const Global histories = k.inout("histories", f32, {dynamic, dynamic});
  const Global scales = k.inout("scales", f32, {dynamic});
  const Global limits = k.input("limits", f32, {dynamic});
  const Global lacks_history = k.inout("lacks_history", i32, {dynamic});
  const Global skip = k.input("skip", i32, {1});
  k.grid(ceil_div(scales.extent(0), kRow.columns));

  const auto unless_nan = [](Value x) { return select(x >= 0.0F, x, 0.0F); };
  const Value slot = k.program_id(0) * kRow.columns;
  const Value length = histories.extent(0);
  const Value latest = histories.load({0, slot}, kRow);
  // A slot that saw nothing, such as an idle layer's, keeps its history.
  const Value moves = (skip.load({0}) == 0) & (latest != 0.0F);

  const Variable largest = k.variable(unless_nan(latest));
  k.loop(1, length, kWindow.rows, [&](Value row) {
    const Value newer = histories.load({row + 1, slot}, kWindow);
    largest.set(maximum(largest, max(unless_nan(histories.load({row, slot}, kWindow)), 0)));
    const Value is_last = row + k.row_indices(kWindow.rows) == length - 1;
    histories.masked(moves).store({row, slot}, select(is_last, latest, newer));
  });
  histories.store({0, slot}, k.full({f32, kRow}, 0.0F));

  const Value amax = p.most_recent ? latest : largest.get();
  const Value rescales = moves & gives_a_scale(amax);
  scales.masked(rescales).store({slot}, scale_for(amax, limits.load({slot}, kRow)));
  lacks_history.masked(rescales).store({slot}, k.full({i32, kRow}, 0));
  return k.finish();
}

Kernel census_kernel(const RangeCensus& p, const Tiling& tiling) {
  const Shape tile = tiling.tile;
  Builder k("range_census", tiling.options());
  const Global x = k.input("x", p.format, {dynamic, dynamic});
  const Global counts = k.inout("counts", f32, {3});
  k.grid(tiling.programs);

  const Variable saturated = k.variable(k.full({f32, tile}, 0.0F));
  const Variable zero = k.variable(k.full({f32, tile}, 0.0F));
  for_each_tile(x, tile, [&](Value row, Value column) {
    const Value magnitude = abs(cast(f32, x.load({row, column}, tile)));
    const Value inside = (row + k.row_indices(tile.rows) < x.extent(0)) &
                         (column + k.column_indices(tile.columns) < x.extent(1));
    saturated.set(saturated + select(magnitude >= fp8_max(p.format), 1.0F, 0.0F));
    zero.set(zero + select(inside & (magnitude == 0.0F), 1.0F, 0.0F));
  });
  counts.atomic(Combiner::add, {0}, sum(saturated));
  counts.atomic(Combiner::add, {1}, sum(zero));
  k.when(k.program_id(0) == 0, [&] {
    counts.atomic(Combiner::add, {2}, cast(f32, x.extent(0)) * cast(f32, x.extent(1)));
  });
  return k.finish();
}

Tiling reading_tiling(const Target& target) {
  return target.is_cpu() ? interpreter_tiling(128)
                         : Tiling{{32, 256}, 8, target.multiprocessors * 4};
}

}  // namespace

std::vector<Candidate> candidates(const RangeCensus& problem, const Target& target) {
  require(is_fp8(problem.format), "range_census counts e4m3 or e5m2, not {}",
          name_of(problem.format));
  return kernel_candidates(census_kernel, problem, {reading_tiling(target)});
}

std::vector<Candidate> candidates(const Amax& problem, const Target& target) {
  require_floats(Amax::kName, problem.element);
  require(is_fp8(problem.format), "amax finds a scale for e4m3 or e5m2, not for {}",
          name_of(problem.format));
  return tiled_candidates({reading_tiling(target)}, [problem](const Tiling& tiling) {
    return Plan{
        {partial_amax_kernel(problem, tiling), scale_from_amax_kernel(problem, tiling.programs)},
        {fixed_workspace("partials", f32, {tiling.programs})}};
  });
}

std::vector<Candidate> candidates(const ScaleUpdate& problem, const Target& /*target*/) {
  return {{"default", [problem] { return plan_of(scale_update_kernel(problem)); }}};
}

}  // namespace octile::ops
