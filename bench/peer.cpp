#include "bench/peer.h"

#include <algorithm>

#include "bench/cublas_api.h"

namespace octile::bench {

int cuda_type_code(DType element) {
  switch (element) {
    case f16: return cublas::kFloat16;
    case bf16: return cublas::kBfloat16;
    case e4m3: return cublas::kE4m3;
    case e5m2: return cublas::kE5m2;
    default: return cublas::kFloat32;
  }
}

Runner fastest_runner(const Context& context, const std::vector<Runner>& runners,
                      const Scratch& scratch) {
  const std::vector<double> times =
      benchmark(context.stream(), runners, {.rotation = scratch.copies(), .drop_beyond = 1.25});
  return runners[std::ranges::min_element(times) - times.begin()];
}

}  // namespace octile::bench
