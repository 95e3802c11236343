#include "octile/ops/greedy.h"

#include <limits>

#include "octile/compiler/ir/functions.h"
#include "octile/ops/planning.h"

namespace octile::ops {
namespace {

using namespace ir;

Kernel greedy_kernel() {
  constexpr Shape kChunk{1, 16384};
  constexpr float kLeast = std::numeric_limits<float>::lowest();
  Builder k("greedy_choice", {.warps = 16});
  const Global logits = k.input("logits", f32, {1, dynamic});
  const Global cursor = k.inout("cursor", i32, {2});
  const Global chosen = k.output("chosen", i32, {dynamic});
  k.grid(1);

  const Value position = cursor.load({1});
  const Variable best = k.variable(k.constant(0));
  const Variable highest = k.variable(k.constant(kLeast));
  const Variable magnitude = k.variable(k.constant(0.0F));
  k.loop(0, logits.extent(1), kChunk.columns, [&](Value first) {
    const Value ids = first + k.column_indices(kChunk.columns);
    const Value loaded = logits.load({0, first}, kChunk);
    const Value scores = select(ids < logits.extent(1), loaded, kLeast);
    const Value top = max(scores);
    const Value id = min(select(scores == top, ids, std::numeric_limits<int>::max()));
    best.set(select(top > highest, id, best));
    highest.set(maximum(highest, top));
    magnitude.set(maximum(magnitude, max(abs(loaded))));
  });
  const Value token = select(is_finite(magnitude), best, -1);
  chosen.store({position}, token);
  cursor.store({0}, token);
  cursor.store({1}, position + 1);
  return k.finish();
}

}  // namespace

std::vector<Candidate> candidates(const GreedyChoice& /*problem*/, const Target& /*target*/) {
  return {{"default", [] { return plan_of(greedy_kernel()); }}};
}

}  // namespace octile::ops
