#pragma once

#include <string>

#include "octile/runtime/models/family.h"
#include "octile/runtime/models/hub_tensors.h"

// Merging a LoRA adapter that PEFT or Octile saved into its base.
namespace octile::models {

// Adds each update to its weight, in f32, and puts in the tensors that the adapter saved whole.
// Rejects by name any variant of LoRA that computes something else. Returns the size of the
// vocabulary, which the adapter may have changed.
[[nodiscard]] int merge_adapter(const std::string& folder, HubTensors& base, const ModelSpec& model,
                                const TensorNames& names);

}  // namespace octile::models
