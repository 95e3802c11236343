#include "octile/autotune/parallel.h"

#include <tbb/parallel_for.h>

#include <mutex>

namespace octile::autotune {

void for_each_in_parallel(std::size_t count, const std::function<void(std::size_t)>& work,
                          const Progress& progress) {
  std::mutex mutex;
  std::size_t done = 0;
  const auto task = [&](std::size_t index) {
    work(index);
    const std::scoped_lock lock(mutex);
    if (progress) progress(++done, count);
  };
  // Each item is a compilation, long enough to be a task of its own.
  tbb::parallel_for(std::size_t{0}, count, task, tbb::simple_partitioner());
}

}  // namespace octile::autotune
