#pragma once

#include <vector>

#include "bench/cases.h"

namespace octile::bench {

// For an MLP of `sizes`, which are its tokens, its hidden size and its width: a user's step beside
// built-in ones that do as much work, and SwiGLU each way, in the GEMM and in a cast after it.
std::vector<Case> epilogue_cases(const std::vector<int>& sizes, DType element);

}  // namespace octile::bench
