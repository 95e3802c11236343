#pragma once

#include <memory>

#include "octile/runtime/train/run.h"

namespace octile::cli {

// Has a signal stop the run. On the leading rank, it also shows the run's progress.
std::unique_ptr<train::Observer> observer_for(const train::Job& job, const Device& device,
                                              bool json);

}  // namespace octile::cli
