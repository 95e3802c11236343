#pragma once

#include <cstdint>
#include <vector>

#include "octile/ops/gemm/gemm.h"

namespace octile::ops {

// The ends of groups that divide `total` in proportion to `shares`, as a grouped GEMM takes them.
std::vector<std::int32_t> group_ends(const std::vector<double>& shares, std::int64_t total,
                                     int alignment = kGroupAlignment);

}  // namespace octile::ops
