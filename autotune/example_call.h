#pragma once

#include "octile/autotune/problem.h"

namespace octile::autotune {

// A call whose tensors have just the sizes that `problem` states, and whose own problem has its
// token count in a bucket, as a layer's would. It has no arguments unless the op is GEMM,
// attention, LayerNorm or a cast.
Call example_call(const AnyProblem& problem);

}  // namespace octile::autotune
