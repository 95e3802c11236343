#pragma once

#include "octile/runtime/tensor/context.h"

namespace octile::bench {

// The bytes read and written in a millisecond by the faster of the device's own copy and a copying
// kernel, on buffers far larger than any cache.
double copy_bytes_per_ms(const Context& context);

}  // namespace octile::bench
