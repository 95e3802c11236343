#pragma once

#include <memory>
#include <string>

#include "octile/runtime/device/device.h"

namespace octile {

// Compiles for `target` into the cache, and has neither memory nor streams. It serves a DryRun.
std::unique_ptr<Device> make_ahead_device(const Target& target, std::string path,
                                          autotune::Settings settings);

}  // namespace octile
