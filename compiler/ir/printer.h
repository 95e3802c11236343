#pragma once

#include <string>

#include "octile/compiler/ir/kernel.h"

namespace octile::ir {

// The whole kernel as text. Two kernels that print alike compile alike, so this keys the cache.
std::string print(const Kernel& kernel);

std::string_view name_of(Function function);
std::string_view name_of(Combiner combiner);

}  // namespace octile::ir
