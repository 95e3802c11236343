#pragma once

#include "octile/compiler/interpreter/tile.h"

namespace octile::interpreter {

// c = a * b, plus c if `accumulate`. Each element is summed in order of k, whatever the shapes.
void matmul(const Window& a, const Window& b, const Window& c, bool accumulate);

}  // namespace octile::interpreter
