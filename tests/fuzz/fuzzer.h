#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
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

// The same for a reader of a folder, in which that file is the only one at first.
template <class Reader>
void fuzz_folder(const char* name, const std::uint8_t* input, std::size_t size,
                 const Reader& read) {
  fuzz_file(name, input, size,
            [&](const std::filesystem::path& path) { read(path.parent_path().string()); });
}

}  // namespace octile
