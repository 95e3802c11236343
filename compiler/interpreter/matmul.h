#pragma once

#include "octile/compiler/interpreter/tile.h"

namespace octile::interpreter {

// c = a * b, plus c if `accumulate`. Each element is summed in order of k, whatever the shapes.
void matmul(const Window& a, const Window& b, const Window& c, bool accumulate);

// For the whole process: whether sums of FP8 products are cut short, as Hopper's tensor cores do.
void set_short_accumulator(bool on);

}  // namespace octile::interpreter
