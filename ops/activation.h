#pragma once

#include "octile/compiler/ir/builder.h"

// Functions from f32 tile to f32 tile, for kernels and epilogues alike.
namespace octile::ops {

// The tanh form.
ir::Value gelu(ir::Value x);
ir::Value gelu_derivative(ir::Value x);

ir::Value sigmoid(ir::Value x);
// silu(gate) * up.
ir::Value swiglu(ir::Value gate, ir::Value up);

// Each row with a mean square of 1, and unless `rms`, a mean of 0.
struct Normalized {
  ir::Value values;
  ir::Value mean;  // not with `rms`
  ir::Value inverse_deviation;
};
Normalized normalize_rows(ir::Value x, ir::Value epsilon, bool rms);

}  // namespace octile::ops
