#pragma once

#include <string>

#include "octile/autotune/cache.h"
#include "octile/autotune/counters.h"
#include "octile/compiler/nvptx/compile.h"

namespace octile::autotune {

// nvptx::compile, through the cache. `ir_digest` is that of the kernel's printed IR. With a frozen
// cache, a miss throws InputError.
nvptx::Program find_or_compile(const ir::Kernel& kernel, const std::string& ir_digest,
                               const Target& target, Cache& cache, Counters& counters);

}  // namespace octile::autotune
