#pragma once

#include "octile/runtime/train/job.h"

// Ranks never send each other weights. They stay alike by starting alike and doing the same sums.
namespace octile::train {

// Rejects, on every rank, a job whose ranks differ in their settings, data, step or kind of device.
void require_ranks_agree(const Job& job, const DeviceInfo& device);

// Whether every rank holds the same bits in its weights, scales and amax histories.
bool are_ranks_identical(const Context& context, const ranks::World& world, const Model& model);

}  // namespace octile::train
