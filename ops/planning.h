#pragma once

#include "octile/ops/plan.h"

// What ops check their problems with, and put their plans together with.
namespace octile::ops {

void require_floats(std::string_view op, DType element);
// Also rejects a matrix that has no columns.
void require_float_matrix(std::string_view op, int columns, DType element);

Plan plan_of(ir::Kernel kernel);
// One whose extents do not depend on the arguments.
Workspace fixed_workspace(std::string name, DType element, std::vector<std::int64_t> extents);
std::vector<Candidate> join(std::vector<Candidate> first, const std::vector<Candidate>& second);

}  // namespace octile::ops
