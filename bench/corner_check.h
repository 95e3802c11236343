#pragma once

#include <optional>

#include "octile/runtime/device/routine.h"
#include "octile/runtime/tuning/scratch.h"

namespace octile::bench {

// Whether the call is a GEMM with no epilogue.
bool is_plain_gemm(const autotune::Call& call);

// Runs the routine, and returns the relative error of its result's far corner, where the ragged
// tiles are. A plain GEMM is checked against FP64, and other ops against the interpreter on `host`.
// None where no corner can be computed by itself.
std::optional<double> corner_error(const Context& context, const Context& host,
                                   const Routine& routine, const autotune::Call& call,
                                   const Scratch& scratch);

}  // namespace octile::bench
