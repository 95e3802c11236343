#pragma once

#include <string>
#include <vector>

#include "octile/runtime/models/family.h"
#include "octile/runtime/models/hub_tensors.h"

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
HubWeights read_hub_weights(HubTensors tensors, const ModelSpec& model, const TensorNames& names);

// A tensor of `transformers`, and the parameter that it is all or some of.
struct HubPart {
  std::string name, parameter;
  Weight weight;
};
// Read in their order, they read each parameter once.
std::vector<HubPart> hub_parts(const ModelSpec& model, const TensorNames& names,
                               const Weights& weights);
void write_hub_parts(const std::string& path, const std::vector<HubPart>& parts);

}  // namespace octile::models
