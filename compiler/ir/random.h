#pragma once

#include <array>

#include "octile/compiler/ir/builder.h"

// Counter-based random numbers: the same on every target, and for any tiling.
namespace octile::ir {

// Philox 4x32 with ten rounds. All words are u32.
std::array<Value, 4> philox(std::array<Value, 4> counter, std::array<Value, 2> key);

// One draw for each element of `counter`. `seed` and `counter` are i64.
Value random_bits(Value seed, Value counter);     // u32
Value random_uniform(Value seed, Value counter);  // f32 in [0, 1)
Value random_normal(Value seed, Value counter);   // f32

}  // namespace octile::ir
