#include "octile/ops/gelu.h"

#include <algorithm>

#include "octile/compiler/ir/functions.h"
#include "octile/ops/activation.h"
#include "octile/ops/tiling.h"

namespace octile::ops {
namespace {

using namespace ir;

Kernel forward_kernel(const GeluShape& p, const Tiling& tiling) {
  Builder k("gelu_forward", tiling.options());
  const Global x = k.input("x", p.element, {dynamic, p.columns});
  const Global y = k.output("y", p.element, {dynamic, p.columns});

  const Value column = assign_strips(k, tiling, x.extent(0), p.columns);
  for_each_tile_in_strip(k, tiling, x.extent(0), [&](Value row) {
    y.store({row, column}, cast(p.element, gelu(cast(f32, x.load({row, column}, tiling.tile)))));
  });
  return k.finish();
}

Kernel backward_kernel(const GeluShape& p, const Tiling& tiling) {
  Builder k("gelu_backward", tiling.options());
  const Global x = k.input("x", p.element, {dynamic, p.columns});
  const Global d_y = k.input("d_y", p.element, {dynamic, p.columns});
  const Global d_x = k.output("d_x", p.element, {dynamic, p.columns});

  const Value column = assign_strips(k, tiling, x.extent(0), p.columns);
  for_each_tile_in_strip(k, tiling, x.extent(0), [&](Value row) {
    const auto load = [&](const Global& from) {
      return cast(f32, from.load({row, column}, tiling.tile));
    };
    const Value gradient = load(d_y);
    d_x.store({row, column}, cast(p.element, gradient * gelu_derivative(load(x))));
  });
  return k.finish();
}

std::vector<Candidate> gelu_candidates(const GeluShape& p, const Target& target,
                                       Kernel (*build)(const GeluShape&, const Tiling&)) {
  require_float_matrix("gelu", p.columns, p.element);
  const auto tilings = target.is_cpu() ? std::vector{interpreter_tiling(std::min(p.columns, 1024))}
                                       : std::vector{block_tiling(target, p.columns, {16, 256}, 4),
                                                     block_tiling(target, p.columns, {16, 256}, 8)};
  return tiled_candidates(tilings, [=](const Tiling& tiling) { return plan_of(build(p, tiling)); });
}

}  // namespace

std::vector<Candidate> candidates(const GeluForward& problem, const Target& target) {
  return gelu_candidates(problem, target, forward_kernel);
}

std::vector<Candidate> candidates(const GeluBackward& problem, const Target& target) {
  return gelu_candidates(problem, target, backward_kernel);
}

}  // namespace octile::ops
