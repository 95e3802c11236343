#pragma once

#include "octile/runtime/device/cuda/driver.h"
#include "octile/runtime/device/stream.h"

namespace octile::cuda {

// With `dependent_launch`, each kernel may set itself up while the one before it is finishing.
std::unique_ptr<Stream> make_stream(std::shared_ptr<const Card> card, bool dependent_launch);

}  // namespace octile::cuda
