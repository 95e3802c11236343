#pragma once

#include "octile/compiler/ir/analysis.h"
#include "octile/compiler/ir/target.h"

namespace octile::nvptx {

bool uses_tensor_map(const ir::Operation& operation);

// The verifier's second half: what a GPU asks of a kernel beyond the IR's own rules.
void check_target_rules(const ir::Kernel& kernel, const ir::Facts& facts, const Target& target);

}  // namespace octile::nvptx
