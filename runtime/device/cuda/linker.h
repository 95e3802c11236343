#pragma once

#include <memory>
#include <string>

#include "octile/runtime/device/cuda/driver.h"

namespace octile::cuda {

// Has the driver assemble PTX into a cubin for this card. Throws Error with the driver's log.
// `hopper_only` says that the PTX is for sm_90a.
std::string link(const std::shared_ptr<const Card>& card, const std::string& kernel_name,
                 std::string ptx, bool hopper_only);

}  // namespace octile::cuda
