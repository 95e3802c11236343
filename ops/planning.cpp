#include "octile/ops/planning.h"

#include <utility>

#include "octile/compiler/support/error.h"

namespace octile::ops {

void require_floats(std::string_view op, DType element) {
  require(is_float(element), "{} works on floats, not on {}", op, name_of(element));
}

void require_float_matrix(std::string_view op, int columns, DType element) {
  require(columns > 0, "{} needs at least one column, not {}", op, columns);
  require_floats(op, element);
}

Plan plan_of(ir::Kernel kernel) {
  Plan plan;
  plan.kernels.push_back(std::move(kernel));
  return plan;
}

Workspace fixed_workspace(std::string name, DType element, std::vector<std::int64_t> extents) {
  return {std::move(name), element,
          [extents = std::move(extents)](std::span<const ir::Argument>) { return extents; }};
}

std::vector<Candidate> join(std::vector<Candidate> first, const std::vector<Candidate>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace octile::ops
