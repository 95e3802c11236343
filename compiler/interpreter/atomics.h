#pragma once

#include <cstddef>

#include "octile/compiler/ir/operations.h"

namespace octile::interpreter {

// One lane of each of an atomic's tiles. The last two may be null.
struct AtomicLanes {
  const std::byte* term;
  const std::byte* expected;
  std::byte* old;
};

void update_atomically(ir::Combiner combiner, DType type, std::byte* element, AtomicLanes lanes);

}  // namespace octile::interpreter
