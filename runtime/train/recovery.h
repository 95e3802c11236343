#pragma once

#include <string>
#include <vector>

#include "octile/runtime/train/checkpoint.h"

// Which checkpoint a run can go on from.
namespace octile::train {

// Whether a checkpoint that was just written has no infinity or NaN among its weights.
bool has_finite_weights(const std::string& checkpoint, WeightsFormat format);

// The newest that is sound, in a run's folder or as the folder itself. Adds the newer ones to
// `damaged`, and says in `notices` what is wrong with each.
Checkpoint find_sound_checkpoint(const std::string& folder, std::vector<std::string>& damaged,
                                 std::vector<std::string>& notices);

}  // namespace octile::train
