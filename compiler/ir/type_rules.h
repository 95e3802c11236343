#pragma once

#include <cstdint>

#include "octile/compiler/ir/operations.h"

// Which element types each function and combiner takes and gives.
namespace octile::ir {

constexpr bool is_arithmetic(DType type) { return type != boolean && !is_narrow(type); }
// Whether an integer or boolean type has this value.
bool holds(DType type, std::int64_t number);

// What products of this type are summed in.
constexpr DType sum_type(DType factor) { return factor == i8 ? i32 : f32; }

int arity(Function function);
// `type` and `from` are those of the last operand.
bool accepts(Function function, DType type);
bool gives(Function function, DType from, DType to);

// Of a combiner that some reduction takes.
Function function_of(Combiner combiner);
bool reduces(Combiner combiner, DType type);
bool is_atomic(Combiner combiner, DType type);

}  // namespace octile::ir
