#pragma once

#include <cstdint>
#include <string>

#include "octile/compiler/ir/target.h"

namespace llvm {
class Module;
}

// LLVM's half of the work.
namespace octile::nvptx {

enum class Output : std::uint8_t { llvm_ir, ptx };

// Cleans the module up, and prints it or the PTX made from it.
std::string run_backend(llvm::Module& module, const Target& target, Output output);

}  // namespace octile::nvptx
