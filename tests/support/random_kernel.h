#pragma once

#include <memory>
#include <vector>

#include "tests/support/trial.h"

namespace octile {

// A valid plain kernel with its inputs, the same for the same seed. No result depends on the order
// of a sum or on an approximation, so every device must give the interpreter's exactly. For a
// target without FP8, f16 stands in.
std::unique_ptr<Trial> random_kernel(int seed, const Target& target);

// The seeds that OCTILE_TEST_KERNELS names as COUNT or FIRST:COUNT, or else the first twenty.
std::vector<int> random_kernel_seeds();

}  // namespace octile
