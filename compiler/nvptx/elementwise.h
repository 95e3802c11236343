#pragma once

#include "octile/compiler/ir/operations.h"
#include "octile/compiler/ir/target.h"
#include "octile/compiler/nvptx/tile.h"

namespace octile::nvptx {

// Each operand has `layout`, or that layout collapsed to its shape.
Tile lower_elementwise(ir::Function function, const std::vector<Tile>& operands, DType result,
                       const LayoutPointer& layout, const Target& target);

// The element of a collapsed operand that goes with the register at `offset`.
const Element& element_at(const Tile& operand, Coordinate offset);

// A word's first or second pair of FP8 elements, as a word of F16.
Reg widen_fp8_pair(DType type, Reg word, int pair);
// A narrow float as an f32, or a narrow integer as an i32. Any other stays as it is.
Reg widen(DType type, const Element& element);

Reg combine(ir::Combiner combiner, DType type, Reg a, Reg b);
// What leaves the other operand of `combine` as it is.
Reg identity(Emitter& e, ir::Combiner combiner, DType type);

}  // namespace octile::nvptx
