#pragma once

#include "octile/compiler/ir/functions.h"

namespace octile {

// x += step, on f32 [any]. Each `tile` gives another kernel.
inline ir::Kernel increment_kernel(int tile = 128) {
  ir::Builder k("increment");
  const ir::Global x = k.inout("x", f32, {ir::dynamic});
  const ir::Value step = k.scalar("step", f32);
  k.grid(ceil_div(x.extent(0), tile));
  const ir::Value first = k.program_id(0) * tile;
  x.store({first}, x.load({first}, {1, tile}) + step);
  return k.finish();
}

}  // namespace octile
