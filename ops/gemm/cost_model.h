#pragma once

#include "octile/ops/gemm/config.h"

namespace octile::ops::gemm {

// An estimate of a configuration's time, in microseconds on an H100. On other cards it only ranks.
double estimate(const GemmProblem& problem, const Config& config, const Target& target);

}  // namespace octile::ops::gemm
