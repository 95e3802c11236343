#pragma once

#include "octile/compiler/ir/analysis.h"
#include "octile/compiler/ir/target.h"

namespace octile::nvptx {

// The verifier's second half: what a GPU asks of a kernel beyond the IR's own rules.
void check_target_rules(const ir::Kernel& kernel, const ir::Facts& facts, const Target& target);

}  // namespace octile::nvptx
