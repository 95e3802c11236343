#pragma once

#include <memory>
#include <string>

#include "octile/runtime/device/device.h"

namespace octile {

// With the CPU's own target, the fast interpreter. With a GPU's, the checking interpreter, which
// runs that GPU's schedules, slowly.
std::unique_ptr<Device> make_cpu_device(const Target& target, std::string path,
                                        autotune::Settings settings);

// Has a CPU device's stream run `task` in its turn, and again whenever a capture of it is replayed.
void submit_to_cpu(Stream& stream, std::function<void()> task);

}  // namespace octile
