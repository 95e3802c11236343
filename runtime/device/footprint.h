#pragma once

#include <optional>

#include "octile/runtime/device/stream.h"

namespace octile {

// Internal: what one program of a kernel takes of a multiprocessor.
struct Footprint {
  int registers;  // of each thread
  int shared_bytes;
};

// Empty unless the kernel is on a GPU.
std::optional<Footprint> footprint_of(const Module& module);

}  // namespace octile
