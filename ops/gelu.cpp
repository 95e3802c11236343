#include "octile/ops/gelu.h"

#include <algorithm>

#include "octile/compiler/ir/functions.h"
#include "octile/ops/activation.h"
#include "octile/ops/cast.h"
#include "octile/ops/tiling.h"

namespace octile::ops {
namespace {

using namespace ir;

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

}  // namespace

std::vector<Candidate> candidates(const GeluForward& problem, const Target& target) {
  return candidates(Cast{.columns = problem.columns,
                         .input = problem.element,
                         .output = problem.element,
                         .gelu = true},
                    target);
}

std::vector<Candidate> candidates(const GeluBackward& problem, const Target& target) {
  const int columns = problem.columns;
  require_float_matrix(GeluBackward::kName, columns, problem.element);
  const auto tilings = target.is_cpu() ? std::vector{interpreter_tiling(std::min(columns, 1024))}
                                       : std::vector{block_tiling(target, columns, {16, 256}, 4),
                                                     block_tiling(target, columns, {16, 256}, 8)};
  return kernel_candidates(backward_kernel, problem, tilings);
}

}  // namespace octile::ops
