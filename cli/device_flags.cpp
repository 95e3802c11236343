#include "cli/device_flags.h"

#include "cli/output.h"

namespace octile::cli {

DeviceOptions quiet_options(const CommonFlags& common, bool deterministic) {
  DeviceOptions options{.device = common.device, .arch = common.arch, .quiet = true};
  if (deterministic) {
    // A tuned candidate may sum in another order, and timing decides which one wins.
    options.settings.deterministic = true;
    options.settings.winners = autotune::Winners::none;
    options.settings.tune_on_first_use = false;
  }
  return options;
}

std::unique_ptr<Device> open_quietly(const CommonFlags& common, bool deterministic) {
  return open_device(quiet_options(common, deterministic));
}

void announce(const Device& device) {
  if (!device.info().is_gpu() || !device.target().has(Feature::wgmma)) notice(device.info().path);
}

}  // namespace octile::cli
