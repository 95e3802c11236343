#pragma once

#include "octile/compiler/ir/builder.h"

namespace octile::ops {

// Rounds f32 `x` to one of its two neighbours in `format`, with the chances that make the mean x,
// and returns it as f32. Uses the high bits of the u32 `noise` first. A later cast is exact, but
// for the format's subnormals, which it rounds to nearest.
ir::Value round_stochastically(DType format, ir::Value x, ir::Value noise);

}  // namespace octile::ops
