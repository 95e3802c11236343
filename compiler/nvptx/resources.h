#pragma once

#include <map>

#include "octile/compiler/layout/shared_layout.h"
#include "octile/compiler/nvptx/compile.h"

namespace octile::nvptx {

bool uses_tensor_map(const ir::Operation& operation);

// Where a kernel's warps, buffers, barriers and tensor maps go.
struct Resources {
  struct Buffer {
    layout::SharedLayout layout;
    int offset = 0;
  };
  struct Barriers {
    int offset = 0;
    int warp_arrivals = 0;
  };
  struct Team {
    const ir::Role* role;
    int first_warp, end_warp;  // with the idle warps that fill its last warpgroup
    int first_barrier;
  };

  // Throws InputError for roles that the target cannot hold.
  Resources(const ir::Kernel& kernel, const Target& target);

  [[nodiscard]] int tensor_map(const ir::Access& access, const ir::SharedView& view) const;

  // What each thread has before the roles reallocate.
  [[nodiscard]] int entry_registers() const;

  std::vector<Team> teams;  // empty for a kernel without roles
  int threads = 0;
  bool reallocates_registers = false;
  std::vector<Buffer> buffers;
  std::vector<Barriers> barriers;
  std::vector<TensorMap> tensor_maps;
  int shared_bytes = 0;  // the compiler's scratch memory comes after these
  // Scoped buffers take the first bytes of that scratch memory, in the regions where they live.
  std::map<const ir::Region*, int> reserved_scratch;
};

}  // namespace octile::nvptx
