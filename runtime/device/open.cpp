#include "octile/runtime/device/open.h"

#include "octile/runtime/device/cpu_device.h"

namespace octile {

std::unique_ptr<Device> open_device(const DeviceOptions& options) {
  Target target = options.arch.empty() ? Target::cpu() : Target::parse(options.arch);
  if (!target.is_cpu()) target.multiprocessors = 4;
  return make_cpu_device(target, "running on the CPU, with FP8 emulated", options.settings);
}

}  // namespace octile
