#pragma once

#include "octile/compiler/ir/kernel.h"
#include "octile/compiler/nvptx/atomics.h"
#include "octile/compiler/nvptx/shared_memory.h"

namespace octile::nvptx {

// A tensor parameter as the kernel receives it.
struct TensorArgument {
  const ir::Parameter* parameter;
  Reg address;
  Regs extents;  // words
  Regs strides;  // wide, in elements, for all axes but the last
};

// An ir::Access for one layout. Its indices and mask are collapsed from that layout.
struct TileAccess {
  const TensorArgument& tensor;
  LayoutPointer layout;
  std::vector<Tile> indices;
  std::optional<Tile> mask;
  bool in_bounds;
  int column_multiple;  // a power of two that divides a scalar last index
};

// Whether a warp's stores of up to `vector` columns fill whole sectors, or are too few to matter.
bool is_coalesced(const RegisterLayout& layout, DType type, int vector);

// Whether cp.async can fill a window with vectors of this many elements.
bool can_copy_async(const Threads& threads, const Window& window, int vector);

Tile load_global(const Threads& threads, const TileAccess& access);
void prefetch_global(const Threads& threads, const TileAccess& access);
void store_global(const Threads& threads, const TileAccess& access, const Tile& tile);
// Returns the old values, if `form` asks for them. Of threads that hold copies, the first gets
// them.
Regs update_global(const Threads& threads, const TileAccess& access, const AtomicForm& form,
                   const Tile& tile, const std::optional<Tile>& expected);
// By cp.async where the target and the alignment allow it, and otherwise at once.
void copy_to_shared(const Threads& threads, const TileAccess& access, const Window& window);

}  // namespace octile::nvptx
