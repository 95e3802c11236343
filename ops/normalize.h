#pragma once

#include "octile/compiler/ir/builder.h"

namespace octile::ops {

// Each row with a mean square of 1, and unless `rms`, a mean of 0.
struct Normalized {
  ir::Value values;
  ir::Value mean;  // not with `rms`
  ir::Value inverse_deviation;
};
Normalized normalize_rows(ir::Value x, ir::Value epsilon, bool rms);

}  // namespace octile::ops
