#pragma once

#include "octile/runtime/device/device.h"

namespace octile {

// A CUstream that another library owns, on the card's primary context.
struct ForeignStream {
  void* handle = nullptr;     // null is the legacy default stream
  bool is_capturing = false;  // whether its owner is recording a graph on it
};

// Queues work on that stream, or on the CPU runs it at once. Borrow it anew whenever its owner may
// have used it, which is cheap.
std::unique_ptr<Stream> borrow_stream(Device& device, ForeignStream foreign);

}  // namespace octile
