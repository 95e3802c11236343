#pragma once

#include <optional>

#include "octile/ops/gemm/config.h"

// What fits in a multiprocessor, reckoned without building the kernel.
namespace octile::ops::gemm {

bool fits_registers(const GemmProblem& p, const Config& config, const Target& target);

// With as many stages as shared memory holds, if those are enough.
std::optional<Config> with_most_stages(const GemmProblem& p, Config config, const Target& target);

}  // namespace octile::ops::gemm
