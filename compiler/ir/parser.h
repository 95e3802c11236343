#pragma once

#include <string_view>
#include <vector>

#include "octile/compiler/ir/kernel.h"

namespace octile::ir {

// Reads and verifies the kernels that `print` wrote, or that are written as it would. A line that
// ends in "// name.py:12" came from there, and any other from its own place in `file`.
std::vector<Kernel> parse(std::string_view text, std::string_view file);

}  // namespace octile::ir
