#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "octile/compiler/support/error.h"
#include "tests/support/scratch_folder.h"

namespace octile {

// Gives `read` the path of a file that holds the input. It may reject the file; any other
// exception ends the process, and so is a finding.
template <class Reader>
void fuzz_file(const char* name, const std::uint8_t* input, std::size_t size, const Reader& read) {
  static const ScratchFolder kFolder;
  try {
    read(kFolder.write(name, {reinterpret_cast<const char*>(input), size}));
  } catch (const InputError&) {
    return;
  }
}

}  // namespace octile
