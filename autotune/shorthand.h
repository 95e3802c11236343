#pragma once

#include <string>
#include <vector>

#include "octile/autotune/problem.h"

namespace octile::autotune {

// A problem as people abbreviate it. All but `op` may be empty.
struct Shorthand {
  std::string op;
  std::string shape;  // "512x768x768": the op's leading integer fields, in order
  std::string dtype;  // FP8 sets a GEMM's operands or another op's output; a wider type the rest
  std::vector<std::string> fields;  // "bias=true", which override those two
};

AnyProblem expand(const Shorthand& shorthand);

}  // namespace octile::autotune
