#pragma once

#include "octile/compiler/nvptx/wgmma.h"

// Products that finish at once: on mma.sync where the types and shapes allow, else on plain
// multiply-adds.
namespace octile::nvptx {

// sum + a * b, in the accumulator's layout.
Regs multiply_now(Threads& threads, const LeftOperand& a, const Sparsity& sparsity, const Window& b,
                  const Tile& sum, bool is_fast);

// The plain `dot`, of any shapes. Its operands pass through scratch memory.
Tile lower_dot(Threads& threads, const Tile& a, const Tile& b, bool is_fast);

}  // namespace octile::nvptx
