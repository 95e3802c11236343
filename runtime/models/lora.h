#pragma once

#include <string>

#include "octile/runtime/models/family.h"
#include "octile/runtime/models/hub_tensors.h"

// LoRA adapters, as PEFT saves them.
namespace octile::models {

bool holds_adapter(const std::string& folder);
// The Hugging Face folder of the model that the adapter was trained on.
std::string base_of_adapter(const std::string& folder);

// Adds each update to its weight, in f32, and puts in the tensors that the adapter saved whole.
// Rejects by name any variant of LoRA that computes something else.
void merge_adapter(const std::string& folder, HubTensors& base, const ModelSpec& model,
                   const TensorNames& names);

}  // namespace octile::models
