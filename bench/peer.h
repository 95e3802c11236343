#pragma once

#include <string>
#include <vector>

#include "octile/runtime/tuning/benchmark.h"
#include "octile/runtime/tuning/scratch.h"

namespace octile::bench {

// Another library's way to do a GEMM.
struct Peer {
  std::string name;
  Runner timed;
  Runner checked;  // writes `c` as we do
};

// A cudaDataType.
int cuda_type_code(DType element);

// Races a peer's algorithms against each other.
Runner fastest_runner(const Context& context, const std::vector<Runner>& runners,
                      const Scratch& scratch);

}  // namespace octile::bench
