#pragma once

#include <string>
#include <vector>

#include "octile/compiler/ir/kernel.h"
#include "octile/compiler/ir/target.h"

namespace octile::nvptx {

// A TMA descriptor that the launcher encodes from a tensor argument. Its box covers the tensor's
// last two axes, and is 1 on the others.
struct TensorMap {
  ir::ParameterId tensor = 0;
  ir::Shape box;
  int swizzle_bytes = 0;  // 0, 32, 64 or 128

  bool operator==(const TensorMap&) const = default;
};

// The PTX entry has the kernel's name. It takes, for each parameter in order, either the scalar
// (8 bytes for i64, otherwise 4) or the tensor's address (8 bytes), its dynamic extents (4 each)
// and the strides of all axes but the last (8 each, in elements); then each tensor map (128).
//
// On sm_90a every kernel waits for its predecessor before it touches global memory, so it may be
// launched with programmatic stream serialisation. Its cluster size is part of the PTX.
struct Program {
  std::string ptx;
  int threads = 0;
  int shared_bytes = 0;  // dynamic
  std::vector<TensorMap> tensor_maps;
};

// Thread-safe. Throws InputError for a kernel that the target cannot run.
Program compile(const ir::Kernel& kernel, const Target& target);

// The optimised LLVM IR from which `compile` makes its PTX.
std::string emit_llvm(const ir::Kernel& kernel, const Target& target);

std::string llvm_version();

}  // namespace octile::nvptx
