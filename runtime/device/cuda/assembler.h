#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "octile/runtime/device/shared_library.h"

namespace octile::cuda {

// The PTX assembler that is installed with the driver, called through the PTX Compiler API.
//
// The Driver API's own route to a cubin, cuLink, makes relocatable code, in which the assembler
// drops setmaxnreg. This one assembles whole programs, needs no context, and runs in parallel.
class Assembler {
 public:
  // Looks beside the driver's library. None if it is missing or lacks that API.
  static std::optional<Assembler> find(const std::string& driver_path);

  // The cubin for an architecture such as "sm_90a". Throws Error with the assembler's log.
  [[nodiscard]] std::string assemble(const std::string& kernel_name, const std::string& ptx,
                                     const std::string& architecture) const;

 private:
  using Handle = struct OpaqueCompiler*;

  // Something that the assembler gives back, in a call for the size and one for the bytes.
  struct Output {
    Output(const SharedLibrary& library, const std::string& function);
    [[nodiscard]] std::string read(Handle handle) const;

    int (*get_size)(Handle, std::size_t*) = nullptr;
    int (*get)(Handle, char*) = nullptr;
  };

  explicit Assembler(const SharedLibrary& library);

  int (*create_)(Handle*, std::size_t, const char*) = nullptr;
  int (*compile_)(Handle, int, const char* const*) = nullptr;
  int (*destroy_)(Handle*) = nullptr;
  Output cubin_, errors_, remarks_;
};

}  // namespace octile::cuda
