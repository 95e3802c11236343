#pragma once

#include <memory>

#include "cli/command.h"
#include "octile/runtime/device/open.h"

// What --device and --arch choose.
namespace octile::cli {

// Opens the device without its notice, so that bad input still gets just one line.
std::unique_ptr<Device> open_quietly(const CommonFlags& common, bool deterministic = false);
DeviceOptions quiet_options(const CommonFlags& common, bool deterministic);
// That notice: why the work is on the CPU, or why FP8 is off.
void announce(const Device& device);

}  // namespace octile::cli
