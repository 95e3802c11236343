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

}  // namespace octile::ops
