#include "octile/ops/cross_entropy.h"

#include <algorithm>
#include <bit>
#include <numbers>

#include "octile/compiler/ir/functions.h"
#include "octile/ops/tiling.h"

namespace octile::ops {
namespace {

using namespace ir;

constexpr float kLog2E = std::numbers::log2e_v<float>;
// Stands for minus infinity, which would give NaN when subtracted from itself.
constexpr float kLowest = -1e30F;

// Two passes over each row. Few rows are in flight at once, so the second pass finds its row in L2.
Kernel row_kernel(const CrossEntropy& p, const Tiling& tiling) {
  Builder k("cross_entropy", tiling.options());
  const Global logits = p.gradient ? k.inout("logits", p.element, {dynamic, p.classes})
                                   : k.input("logits", p.element, {dynamic, p.classes});
  const Global targets = k.input("targets", i32, {dynamic, dynamic}, size_of(i32));
  const Value first = k.scalar("first", i32);
  const Value weight = k.scalar("weight", f32);
  const Global losses = k.output("losses", f32, {dynamic});
  const Shape tile = tiling.tile;
  const Shape per_row{tile.rows, 1};
  k.grid(ceil_div(logits.extent(0), tile.rows));

  const Value row = k.program_id(0) * tile.rows;
  const Value rows = row + k.row_indices(tile.rows);
  const Value length = maximum(targets.extent(1), 1);
  const Value target = targets.load({(first + rows) / length, (first + rows) % length}, per_row);
  const Value target_logit = cast(f32, logits.load({rows, target}, per_row));

  // The last chunk stands apart, so that the others need no mask.
  const int whole = p.classes / tile.columns * tile.columns;
  const auto for_each_chunk = [&](const std::function<void(Value column, Value values)>& body) {
    const auto load = [&](Value column) { return cast(f32, logits.load({row, column}, tile)); };
    if (whole > 0)
      k.loop(0, whole, tile.columns, [&](Value column) { body(column, load(column)); });
    if (whole == p.classes) return;
    const Value column = k.constant(whole);
    body(column, select(k.column_indices(tile.columns) < p.classes - whole, load(column), kLowest));
  };

  // In units of log 2.
  const Variable largest = k.variable(k.full({f32, per_row}, kLowest));
  const Variable total = k.variable(k.full({f32, per_row}, 0.0F));
  for_each_chunk([&](Value, Value values) {
    const Value raised = maximum(largest, max(values, 1) * kLog2E);
    total.set(total * exp2(largest - raised) + sum(exp2(values * kLog2E - raised), 1));
    largest.set(raised);
  });
  const Value log_total = largest + log2(total);
  losses.store({rows}, (log_total * std::numbers::ln2_v<float> - target_logit) * weight);

  if (p.gradient) {
    for_each_chunk([&](Value column, Value values) {
      const Value share = exp2(values * kLog2E - log_total) * weight;
      const Value is_target = k.column_indices(tile.columns) == target - column;
      logits.store({row, column}, cast(p.element, select(is_target, share - weight, share)));
    });
  }
  return k.finish();
}

Kernel total_kernel() {
  constexpr Shape kTile{1, 4096};
  Builder k("cross_entropy_total", {.warps = 8});
  const Global losses = k.input("losses", f32, {dynamic});
  const Global loss = k.inout("loss", f32, {1});
  k.grid(1);

  const Variable sums = k.variable(k.full({f32, kTile}, 0.0F));
  k.loop(0, losses.extent(0), kTile.columns,
         [&](Value at) { sums.set(sums + losses.load({at}, kTile)); });
  loss.atomic(Combiner::add, {0}, sum(sums));
  return k.finish();
}

std::vector<Tiling> tilings(int classes, const Target& target) {
  if (target.is_cpu()) return {interpreter_tiling(std::min(classes, 8192))};
  constexpr int kShortRow = 1024;  // a warp's worth
  if (classes <= kShortRow) {
    const int columns = std::max(static_cast<int>(std::bit_ceil<unsigned>(classes)), 32);
    return {{{std::max(1024 / columns, 4), columns}, 4}};
  }
  // Chunks of equal size, in whole 16-byte pieces for every thread.
  const auto chunked = [&](int warps, int per_thread, int occupancy) {
    const int threads = warps * kWarpSize;
    const int columns = ceil_div(classes, ceil_div(classes, threads * per_thread));
    return Tiling{{1, round_up(columns, threads * 8)}, warps, 1, occupancy};
  };
  if (classes <= 16 * kShortRow) return {chunked(4, 32, 0), chunked(8, 32, 0)};
  return {chunked(16, 32, 2), chunked(32, 32, 1), chunked(16, 16, 2), chunked(8, 32, 4)};
}

}  // namespace

std::vector<Candidate> candidates(const CrossEntropy& problem, const Target& target) {
  require_float_matrix(CrossEntropy::kName, problem.classes, problem.element);
  return tiled_candidates(tilings(problem.classes, target), [problem](const Tiling& tiling) {
    const auto extents = [](std::span<const Argument> arguments) {
      return std::vector{tensor_argument(arguments, "logits").extents[0]};
    };
    return Plan{{row_kernel(problem, tiling), total_kernel()}, {{"losses", f32, extents}}};
  });
}

}  // namespace octile::ops
