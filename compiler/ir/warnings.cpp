#include "octile/compiler/ir/warnings.h"

#include <fmt/core.h>

#include "octile/compiler/ir/analysis.h"
#include "octile/compiler/ir/verifier.h"

namespace octile::ir {
namespace {

// In x[row, ids] with `ids` of N by 1, `row` is an origin, so the access walks a diagonal. That is
// how each row's label is looked up, but then the origin is computed, a tile further for each.
void check_diagonal(const Kernel& kernel, const Facts& facts, const Operation& operation) {
  const std::vector<ValueId>& indices = access_of(operation)->indices;
  if (indices.size() < 2) return;
  for (const int axis : {0, 1}) {
    const ValueId origin = indices[indices.size() - 2 + axis];
    const Shape other = kernel.values[indices[indices.size() - 1 - axis]].shape;
    const bool walks_a_diagonal =
        kernel.values[origin].shape.is_scalar() && other[axis] > 1 && other[1 - axis] == 1;
    const Operation& definition = facts.definition(origin);
    if (!walks_a_diagonal || definition.as<Elementwise>() || definition.as<For>()) continue;
    warn_at(kernel, operation.where,
            fmt::format("a scalar index is an origin, so this walks a diagonal; to stay in one {}, "
                        "broadcast it, or else add k.{}_indices to it",
                        axis == 0 ? "row" : "column", axis == 0 ? "row" : "column"));
  }
}

void check_grid(const Kernel& kernel, const Operation& operation) {
  if (operation.as<Query>()->kind != Query::Kind::program_id || kernel.grid[0] != kNone) return;
  warn_at(kernel, operation.where, "program_id is always 0, since no k.grid is set");
}

}  // namespace

void warn_of_likely_mistakes(const Kernel& kernel) {
  const Facts facts(kernel);
  walk(kernel.body, [&](const Operation& operation) {
    if (access_of(operation) != nullptr) check_diagonal(kernel, facts, operation);
    if (operation.as<Query>()) check_grid(kernel, operation);
  });
}

}  // namespace octile::ir
