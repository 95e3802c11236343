#include "octile/runtime/ranks/open.h"

#include "octile/compiler/support/error.h"
#include "octile/runtime/device/cuda/driver.h"

namespace octile::ranks {
namespace {

// Without a driver there are none, and opening the device says why.
int count_cards(const std::string& driver_library) {
  try {
    return cuda::Driver(driver_library).count_cards();
  } catch (const InputError&) {
    return 0;
  }
}

}  // namespace

std::unique_ptr<Device> open_device(const World& world, DeviceOptions options) {
  if (world.rank_on_host() > 0 && (options.device == "auto" || options.device == "cuda")) {
    // A scheduler may show each rank only its own card.
    const int cards = count_cards(options.driver_library);
    if (cards > 1) options.device = fmt::format("cuda:{}", world.rank_on_host() % cards);
  }
  return octile::open_device(options);
}

}  // namespace octile::ranks
