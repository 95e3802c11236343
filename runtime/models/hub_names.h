#pragma once

#include <string>
#include <vector>

#include "octile/runtime/models/family.h"

namespace octile::models {

inline constexpr const char* kHubHead = "lm_head.weight";

// Where one of Octile's parameters is among the tensors of `transformers`.
struct Placement {
  struct Part {
    std::string name;  // without the family's prefix
    Extents extents;
  };
  std::vector<Part> parts;  // their elements, one after another, are the parameter's
  bool transposed = false;  // but for this, of its only part
  float offset = 0;         // and with this added
};

enum class ExpertLayout : std::uint8_t { separate, stacked };

Placement place(const ParameterShape& parameter, const ModelSpec& model, const TensorNames& names,
                ExpertLayout layout = ExpertLayout::separate);

}  // namespace octile::models
