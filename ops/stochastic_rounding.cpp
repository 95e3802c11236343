#include "octile/ops/stochastic_rounding.h"

#include "octile/compiler/ir/functions.h"

namespace octile::ops {
namespace {

using namespace ir;

int fraction_bits(DType format) {
  switch (format) {
    case f16: return 10;
    case bf16: return 7;
    case e4m3: return 3;
    case e5m2: return 2;
    default: return 23;
  }
}

}  // namespace

Value round_stochastically(DType format, Value x, Value noise) {
  const int dropped = fraction_bits(f32) - fraction_bits(format);
  if (dropped == 0) return x;
  return bitcast(f32, (bitcast(u32, x) + (noise >> (32 - dropped))) & (~0U << dropped));
}

}  // namespace octile::ops
