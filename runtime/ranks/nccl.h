#pragma once

#include "octile/runtime/ranks/collective.h"

namespace octile::ranks {

// Without libnccl.so.2, one rank gets a notice and null, and several an InputError.
std::unique_ptr<Collective> open_nccl(const World& world, Device& device);

}  // namespace octile::ranks
