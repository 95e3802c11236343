#pragma once

#include <vector>

#include "bench/cases.h"

namespace octile::bench {

// Permute and unpermute under a random top-8 routing. `small` picks a size that suits a CPU.
std::vector<Case> permutation_cases(const Target& target, bool small);

}  // namespace octile::bench
