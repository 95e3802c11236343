#pragma once

#include "octile/compiler/ir/functions.h"

namespace octile::ops {

// The tanh of a soft cap. A GPU's own has 11 good bits, which are enough only for 16-bit results.
inline ir::Value soft_cap_tanh(ir::Value x, const ir::Operand& over_cap, bool exact) {
  using namespace ir;
  if (!exact) return tanh(x * over_cap);
  return 1.0F - 2.0F * reciprocal(exp(x * over_cap * 2.0F) + 1.0F);
}

}  // namespace octile::ops
