#pragma once

#include <cstdint>
#include <vector>

namespace octile::ops {

// The ends of groups that divide `total` in proportion to `shares`, as a grouped GEMM takes them.
std::vector<std::int32_t> group_ends(const std::vector<double>& shares, std::int64_t total);

}  // namespace octile::ops
