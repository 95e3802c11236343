#pragma once

#include <optional>

#include "octile/compiler/ir/kernel.h"
#include "octile/compiler/ir/target.h"

namespace octile::schedule {

// Internal: moves the loops of a verified plain kernel that load tiles and multiply them to the
// scheduled level. Their loads become copies into stages of shared memory, which start some steps
// ahead, and their dots become mmas on those stages. Empty if no loop allows it.
std::optional<ir::Kernel> pipeline_dot_loops(const ir::Kernel& kernel, const Target& target);

}  // namespace octile::schedule
