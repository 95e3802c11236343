#pragma once

#include "octile/compiler/ir/operations.h"
#include "octile/compiler/nvptx/access.h"
#include "octile/compiler/nvptx/tile.h"

namespace octile::nvptx {

struct AtomicForm {
  ir::Combiner combiner;
  DType type;
  bool returns_old;
};

// Updates one element of global memory. `operands` are the value, after the expected one if there
// is one. If the form returns the old value, that is zero where `enabled` is false.
Reg issue_atomic(const AtomicForm& form, const Address& address, const Regs& operands, Reg enabled);
// Adds floats to neighbours in global memory, of 16 bytes at most. Each is atomic by itself.
void add_vector(DType type, const Address& address, const Elements& terms, Reg enabled);

}  // namespace octile::nvptx
