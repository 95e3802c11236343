#include "bench/copy_speed.h"

#include <algorithm>

#include "octile/ops/cast.h"
#include "octile/ops/checksum.h"
#include "octile/runtime/memory/pool.h"
#include "octile/runtime/tuning/benchmark.h"

namespace octile::bench {

double copy_bytes_per_ms(const Context& context) {
  // A power of two: the driver copies other sizes a fifth more slowly.
  const int rows = context.device().info().is_gpu() ? 1 << 19 : 1 << 16;
  Pool pool(context.device());
  const Context own(context.device(), context.stream(), pool);
  const Tensor x = own.empty(f32, {rows, ops::kChecksumWidth}),
               y = own.empty(f32, {rows, ops::kChecksumWidth});

  std::vector<Runner> copies = {
      [&](int) { own.stream().copy(y.data(), x.data(), x.span_bytes()); }};
  if (context.device().info().is_gpu()) {
    const ops::Cast copy{.rows = rows, .columns = ops::kChecksumWidth, .input = f32, .output = f32};
    own.run(ops::FillNoise{f32}, {{"x", x}, {"seed", 0}});
    copies.emplace_back([&, copy](int) { own.run(copy, {{"x", x}, {"y", y}}); });
  } else {
    own.stream().zero(x.data(), x.span_bytes());  // untouched pages would all be one page
  }
  return 2.0 * x.span_bytes() /
         std::ranges::min(benchmark(own.stream(), copies, {.burst_milliseconds = 2}));
}

}  // namespace octile::bench
