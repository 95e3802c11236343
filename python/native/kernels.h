#pragma once

#include "python/native/arguments.h"

namespace octile::python {

// `words` has the kernel's arguments in order. A number is one word, and a float the bits of a
// double. A pointer is an address, and then how many elements lie before it and from it on.
void launch_kernel(Stream& stream, const Module& module, Words words);

}  // namespace octile::python
