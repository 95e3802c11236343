#pragma once

#include <string>
#include <vector>

#include "octile/runtime/train/run_config.h"

namespace octile::train {

std::vector<std::string> preset_names();

// A run on data is longer than one on the stride task, and clips its gradients.
RunConfig preset(std::string_view name, bool with_data);

inline std::string_view default_preset(const Target& target) {
  return target.is_cpu() ? "tiny" : "tutorial";
}

}  // namespace octile::train
