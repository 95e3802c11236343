#pragma once

#include "octile/compiler/ir/kernel.h"

namespace octile::ir {

// Checks the rules that hold on every target. Throws InputError with the source line, the rule,
// the offending value and the fix.
void verify(const Kernel& kernel);

// Throws that InputError: "gemm.cpp:42: in kernel gemm: <problem>".
[[noreturn]] void reject_at(const Kernel& kernel, const Location& where, std::string_view problem);
// Prints the same as a warning, once for each line, about what is allowed but seldom meant.
void warn_at(const Kernel& kernel, const Location& where, std::string_view problem);

}  // namespace octile::ir
