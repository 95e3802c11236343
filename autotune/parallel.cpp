#include "octile/autotune/parallel.h"

#include <mutex>

#include "octile/compiler/support/parallel.h"

namespace octile::autotune {

void for_each_in_parallel(std::size_t count, const std::function<void(std::size_t)>& work,
                          const Progress& progress) {
  std::mutex mutex;
  std::size_t done = 0;
  parallel::for_each(count, [&](std::size_t index) {
    work(index);
    const std::scoped_lock lock(mutex);
    if (progress) progress(++done, count);
  });
}

}  // namespace octile::autotune
