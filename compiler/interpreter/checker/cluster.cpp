#include "octile/compiler/interpreter/checker/cluster.h"

#include <fmt/core.h>

namespace octile::interpreter {

Cluster::Cluster(const ir::Kernel& kernel, int first_timeline)
    : barriers(kernel.cluster), stages(kernel.cluster) {
  int timeline = first_timeline;
  for (int rank = 0; rank < kernel.cluster; ++rank) {
    const auto name = [&](const std::string& array, int index) {
      return fmt::format("{}[{}]{}", array, index,
                         kernel.cluster > 1 ? fmt::format(" of rank {}", rank) : "");
    };
    for (const ir::BarrierArray& array : kernel.barriers) {
      std::vector<Barrier>& row = barriers[rank].emplace_back();
      for (int i = 0; i < array.count; ++i) {
        row.emplace_back(name(array.name, i), array.arrivals, timeline++);
      }
    }
    for (const ir::SharedBuffer& buffer : kernel.buffers) {
      std::vector<StageHistory>& row = stages[rank].emplace_back();
      for (int i = 0; i < buffer.stages; ++i) row.emplace_back(name(buffer.name, i));
    }
  }
}

}  // namespace octile::interpreter
