#pragma once

#include "octile/autotune/example_call.h"
#include "octile/ops/gemm/gemm.h"

namespace octile::bench {

// What a GEMM's tensors say of its sizes.
struct GemmSizes {
  explicit GemmSizes(const autotune::Call& call) {
    const ops::GemmProblem problem = call.problem.as<ops::GemmProblem>().value();
    const ir::TensorView &a = tensor_of(call, "a"), &c = tensor_of(call, "c");
    m = a.extents[problem.a_transposed ? 1 : 0];
    n = c.extents[c.rank - 1] / problem.epilogue.gives() * problem.epilogue.takes();
    k = a.extents[problem.a_transposed ? 0 : 1];
  }

  std::int64_t m, n, k;
};

}  // namespace octile::bench
