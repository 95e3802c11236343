#pragma once

#include "octile/compiler/ir/functions.h"

namespace octile::ops {

// MurmurHash3's finaliser, of u32: random enough for noise, at a tenth of the cost of Philox.
inline ir::Value hash_mix(ir::Value bits) {
  bits = (bits ^ (bits >> 16)) * 0x85EBCA6BU;
  bits = (bits ^ (bits >> 13)) * 0xC2B2AE35U;
  return bits ^ (bits >> 16);
}

}  // namespace octile::ops
