#pragma once

#include "octile/compiler/ir/kernel.h"

namespace octile::ir {

// Prints a warning for each thing in a verified kernel that is allowed, but seldom meant.
void warn_of_likely_mistakes(const Kernel& kernel);

}  // namespace octile::ir
