#pragma once

#include <string>

#include "octile/runtime/train/job.h"

// The model that a LoRA run adapts.
namespace octile::train {

// Of a new run. `name` is what --init said, and `folder` is where that led.
void choose_base(Job& job, const std::string& name, const std::string& folder);
// It may have moved to the folder `hint`.
void find_resumed_base(Job& job, const Request& request, const std::string& hint);

}  // namespace octile::train
