#pragma once

#include <memory>

#include "octile/runtime/device/open.h"
#include "octile/runtime/ranks/world.h"

namespace octile::ranks {

// Opens this rank's device: unless `options` names one, the ranks on a host take its GPUs in turn.
std::unique_ptr<Device> open_device(const World& world, DeviceOptions options);

}  // namespace octile::ranks
