#pragma once

#include <string>
#include <vector>

#include "octile/runtime/train/run_config.h"

namespace octile::train {

std::vector<std::string> preset_names();

// A run on data is longer than one on the stride task, and clips its gradients.
RunConfig preset(std::string_view name, bool with_data);
}  // namespace octile::train
