#pragma once

#include <map>
#include <string>
#include <vector>

#include "octile/runtime/models/hub_names.h"
#include "octile/runtime/models/stored_model.h"

namespace octile::models {

// Internal: those of a checkpoint's quantised tensors that a Linear's weight is joined from.
template <class Quantized>
struct StoredParts {
  StoredParts(const StoredModel& model, const std::string& linear,
              const std::map<std::string, Quantized>& tensors) {
    const std::string name = linear + ".weight";
    const Placement placement = place({name, model.weights.at(name).extents}, model.spec,
                                      model.settings.model_family().names);
    for (const Placement::Part& part : placement.parts) {
      if (tensors.contains(part.name)) found.push_back(tensors.at(part.name));
    }
    are_whole = found.size() == placement.parts.size() && !placement.transposed;
  }

  std::vector<Quantized> found;
  bool are_whole;  // one below another, they are the weight
};

}  // namespace octile::models
