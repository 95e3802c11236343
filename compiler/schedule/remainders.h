#pragma once

#include "octile/compiler/ir/kernel.h"

namespace octile::schedule {

// Internal. GEMMs often keep their last tile in bounds with offsets such as `(first + i) % n`.
// Those lie in whole vectors only if `first` is not negative, which can seldom be proved. So this
// gives such a dot loop a second version, in which it visibly is not, and tests at run time which
// to take.
ir::Kernel version_loops_on_signs(const ir::Kernel& kernel);

}  // namespace octile::schedule
