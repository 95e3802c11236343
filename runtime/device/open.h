#pragma once

#include <memory>
#include <string>

#include "octile/runtime/device/device.h"

namespace octile {

struct DeviceOptions {
  std::string device = "auto";  // auto, cpu, cuda or cuda:N
  // Forces an older path on a newer card. With "cpu", the checking interpreter runs that path.
  std::string arch;
  // Where `arch` has no card to run on, opens a device that compiles for it and cannot launch.
  bool may_compile_ahead = false;
  bool quiet = false;  // no notice on a path other than the fastest
  autotune::Settings settings = autotune::Settings::from_environment();
  std::string driver_library = "libcuda.so.1";
};

// "auto" falls back to the CPU, and DeviceInfo::path says why. "cuda" throws InputError instead.
std::unique_ptr<Device> open_device(const DeviceOptions& options = {});

}  // namespace octile
