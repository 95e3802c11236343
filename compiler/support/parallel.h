#pragma once

#include <cstdint>
#include <functional>

// Work on every core. Each function returns when all its calls have, and rethrows the first
// exception. Any number of threads may call them at once.
namespace octile::parallel {

using Item = std::function<void(std::int64_t index)>;
using Range = std::function<void(std::int64_t first, std::int64_t end)>;

int thread_count();

// For short items, which are handed out in ranges.
void for_ranges(std::int64_t count, const Range& work);
// For long ones. The caller may hold a lock: while it waits, it takes on no other work.
void for_each(std::int64_t count, const Item& work);
// Calls `work` in parallel, and then `commit` in order. Item i + window starts after i's commit.
void for_each_then_in_order(std::int64_t count, int window, const Item& work, const Item& commit);

}  // namespace octile::parallel
