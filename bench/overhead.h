#pragma once

#include "bench/kernels.h"

namespace octile::bench {

// What a GEMM costs the host: compiling one with no cache, and launching one that is compiled.
Results measure_overhead(DeviceOptions options);

}  // namespace octile::bench
