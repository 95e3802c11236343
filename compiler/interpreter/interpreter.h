#pragma once

#include <cstdint>
#include <memory>

#include "octile/compiler/ir/kernel.h"
#include "octile/compiler/ir/launch.h"
#include "octile/compiler/support/error.h"

// Runs tile IR on the CPU, a whole tile at a time, on host memory.
namespace octile::interpreter {

// A deadlock, a race, a stray access or a failed assertion, with the kernel's source line.
class KernelFault : public Error {
 public:
  using Error::Error;
};

// The CPU fallback: programs run in parallel, and copies and products finish at once. The same
// launch always gives the same bits, whatever the number of threads.
class FastKernel {
 public:
  explicit FastKernel(ir::Kernel kernel);
  ~FastKernel();

  // Thread-safe.
  void run(const ir::Launch& launch) const;

 private:
  struct Prepared;
  std::unique_ptr<const Prepared> prepared_;
};

struct CheckOptions {
  std::uint64_t seed = 0;  // chooses how the roles interleave
};

// Runs any kernel, Hopper schedules included, with late-completing copies, poisoned shared memory
// and bounds checks. Throws KernelFault at the first broken rule of operations.h.
void run_checked(const ir::Kernel& kernel, const ir::Launch& launch, CheckOptions options = {});

}  // namespace octile::interpreter
