#pragma once

#include "octile/ops/gemm/gemm.h"

namespace octile::ops::gemm {

// Throws InputError for options that exclude each other, or that the target lacks.
void validate(const GemmProblem& p, const Target& target);

}  // namespace octile::ops::gemm
