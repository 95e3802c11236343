#pragma once

#include <cstddef>
#include <functional>

namespace octile::autotune {

// Called by one thread at a time.
using Progress = std::function<void(std::size_t done, std::size_t total)>;

// Calls `work` for each index on every core, and rethrows the first exception.
void for_each_in_parallel(std::size_t count, const std::function<void(std::size_t)>& work,
                          const Progress& progress = {});

}  // namespace octile::autotune
