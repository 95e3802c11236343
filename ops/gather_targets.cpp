#include "octile/ops/gather_targets.h"

#include "octile/compiler/ir/functions.h"
#include "octile/ops/cross_entropy.h"
#include "octile/ops/gemm/gemm.h"
#include "octile/ops/planning.h"

namespace octile::ops {
namespace {

using namespace ir;

Kernel gather_kernel() {
  constexpr int kTokens = 2048, kChunks = 256;  // at a time
  Builder k("gather_targets", {.warps = 8});
  const Targets targets(k);
  const Global rows = k.output("rows", i32, {dynamic, 1});
  const Global sources = k.output("sources", i32, {dynamic});
  const Global gathered = k.output("gathered", i32, {1, dynamic});
  const Global real_rows = k.output("real_rows", i32, {dynamic});
  const Value chunk = k.scalar("chunk", i32);
  k.grid(1);

  const Value tokens = sources.extent(0);
  const Variable count = k.variable(0);
  k.loop(0, tokens, kTokens, [&](Value first) {
    const Value token = first + k.column_indices(kTokens);
    const Value target = targets.at(token);
    const Value counts = (token < tokens) & (target >= 0);
    const Value so_far = count + cumulative_sum(cast(i32, counts), 1);
    // The others fill the rows from the end, so that one pass writes every row.
    const Value row = select(counts, so_far - 1, tokens - 1 - (token - so_far));
    rows.store({token, 0 * token}, select(counts, row, -1));
    sources.masked(token < tokens).store({row}, select(counts, token, -1));
    gathered.masked(token < tokens).store({0, row}, select(counts, target, -1));
    count.set(max(so_far));
  });
  k.output("count", f32, {1}).store({0}, cast(f32, maximum(count, 1)));
  k.loop(0, real_rows.extent(0), kChunks, [&](Value first) {
    const Value left = maximum(count - (first + k.column_indices(kChunks)) * chunk, 0);
    real_rows.store({first}, ceil_div(minimum(left, chunk), kGroupAlignment) * kGroupAlignment);
  });
  return k.finish();
}

}  // namespace

std::vector<Candidate> candidates(const GatherTargets& /*problem*/, const Target& /*target*/) {
  return {{"default", [] { return plan_of(gather_kernel()); }}};
}

}  // namespace octile::ops
