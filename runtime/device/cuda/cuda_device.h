#pragma once

#include "octile/runtime/device/cuda/driver.h"
#include "octile/runtime/device/device.h"

namespace octile::cuda {

// The card must be able to run `target`.
std::unique_ptr<Device> make_device(std::shared_ptr<const Card> card, const Target& target,
                                    std::string path, autotune::Settings settings);

}  // namespace octile::cuda
