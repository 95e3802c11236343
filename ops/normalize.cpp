#include "octile/ops/normalize.h"

#include "octile/compiler/ir/functions.h"

namespace octile::ops {

using namespace ir;

Normalized normalize_rows(Value x, Value epsilon, bool rms) {
  const Value average = rms ? Value() : mean(x, 1);
  const Value centred = rms ? x : x - average;
  const Value inverse_deviation = rsqrt(mean(centred * centred, 1) + epsilon);
  return {centred * inverse_deviation, average, inverse_deviation};
}

}  // namespace octile::ops
