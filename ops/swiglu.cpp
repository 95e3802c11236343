#include "octile/ops/swiglu.h"

#include <algorithm>

#include "octile/compiler/ir/functions.h"
#include "octile/ops/activation.h"
#include "octile/ops/tiling.h"

namespace octile::ops {
namespace {

using namespace ir;

Kernel swiglu_backward_kernel(const SwigluBackward& p, const Tiling& tiling) {
  Builder k("swiglu_backward", tiling.options());
  const Global x = k.input("x", p.element, {dynamic, 2 * p.columns});
  const Global d_y = k.input("d_y", p.element, {dynamic, p.columns});
  const Global d_x = k.output("d_x", p.element, {dynamic, 2 * p.columns});

  const Value column = assign_strips(k, tiling, x.extent(0), p.columns);
  const Global d_gates = d_x.masked(column + k.column_indices(tiling.tile.columns) < p.columns);
  for_each_tile_in_strip(k, tiling, x.extent(0), [&](Value row) {
    const Value gate = cast(f32, x.load({row, column}, tiling.tile));
    const Value up = cast(f32, x.load({row, column + p.columns}, tiling.tile));
    const Value gradient = cast(f32, d_y.load({row, column}, tiling.tile));
    const Value open = sigmoid(gate);
    const Value silu = gate * open;
    d_gates.store({row, column}, cast(p.element, gradient * up * (open + silu * (1.0F - open))));
    d_x.store({row, column + p.columns}, cast(p.element, gradient * silu));
  });
  return k.finish();
}

}  // namespace

std::vector<Candidate> candidates(const SwigluBackward& problem, const Target& target) {
  require_float_matrix(SwigluBackward::kName, problem.columns, problem.element);
  const Tiling tiling = target.is_cpu() ? interpreter_tiling(std::min(problem.columns, 1024))
                                        : block_tiling(target, problem.columns, {16, 256}, 8);
  return kernel_candidates(swiglu_backward_kernel, problem, {tiling});
}

}  // namespace octile::ops
