#pragma once

#include <string>
#include <vector>

#include "octile/runtime/models/family.h"

// Weights in the names and layouts of Hugging Face's `transformers`.
namespace octile::models {

struct HubWeights {
  // With a head if the folder has one that differs from the token embedding, even where the model
  // ties the two. `transformers` then unties them.
  Weights weights;
  std::vector<std::string> unused;  // tensors that the model has no place for
};

// Every tensor's name, type and shape is checked at once, so that nothing is allocated for a folder
// that cannot load.
HubWeights read_hub_weights(const std::string& folder, const ModelSpec& model,
                            const TensorNames& names);
void write_hub_weights(const std::string& path, const ModelSpec& model, const TensorNames& names,
                       const Weights& weights);

}  // namespace octile::models
