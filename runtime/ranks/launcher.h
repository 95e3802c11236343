#pragma once

#include <optional>
#include <string>
#include <vector>

#include "octile/runtime/ranks/mpi.h"

namespace octile::ranks {

// What a launcher's environment says about this process.
struct Launch {
  std::string launcher;
  std::vector<MpiFamily> families;  // whose MPI can join its processes, the likeliest first
  std::optional<int> size, rank, rank_on_host;
};

// Nothing if no launcher started this process. Rejects, by name, one that started several
// processes which MPI cannot join.
std::optional<Launch> find_launch();

}  // namespace octile::ranks
