#pragma once

#include "octile/runtime/functional/attention.h"
#include "octile/runtime/functional/epilogue.h"

// RoPE as a step of an epilogue. apply_rope() is the same as a pass of its own.
namespace octile {

// f32 [tokens]: where each token lies in its sequence.
Tensor token_positions(const Context& context, Sequences sequences);

namespace steps {

// Applies RoPE to each row's first `heads` heads. `positions` is f32 [rows]. Undefined frequencies
// give no step.
EpilogueSteps rope(const Rope& rope, const Tensor& positions, int heads, int head_size);
// Turns the gradient of its result into that of its input.
EpilogueSteps inverse_rope(const Rope& rope, const Tensor& positions, int heads, int head_size);

}  // namespace steps
}  // namespace octile
