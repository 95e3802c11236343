#pragma once

#include "octile/compiler/ir/kernel.h"

namespace octile::schedule {

// Internal. Some loads move whole vectors on a premise that cannot be proved: that the dividend in
// an offset such as `(first + i) % n` is not negative, or that a stride or an address which was
// read from memory is aligned. This gives a dot loop with such loads a second version, in which the
// premises visibly hold, and tests at run time which to take.
ir::Kernel version_dot_loops(const ir::Kernel& kernel);

}  // namespace octile::schedule
