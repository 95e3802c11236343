#pragma once

#include "octile/compiler/ir/builder.h"

namespace octile::ops {

// 32 random bits for each element of `index`; both it and `key` are u32. A hash, since Philox
// would take a memory-bound kernel longer than its loads.
ir::Value rounding_noise(ir::Value key, ir::Value index);

// Rounds f32 `x` to one of its two neighbours in `format`, with the chances that make the mean x,
// and returns it as f32. Uses the high bits of `noise` first. A later cast is exact, but for the
// format's subnormals, which it rounds to nearest.
ir::Value round_stochastically(DType format, ir::Value x, ir::Value noise);

}  // namespace octile::ops
