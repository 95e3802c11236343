#pragma once

#include <map>
#include <string>
#include <vector>

#include "octile/runtime/models/fp4_matrix.h"

// A safetensors file whose tensors have the names of the model's parameters. A Linear's weight may
// be in FP8 with a scale, packed 2:4, or both, or else in FP4: see docs/file-formats.md.
namespace octile::models {

// For each Linear, what its input is multiplied by on its way to FP8.
using InputScales = std::map<std::string, float>;

struct OctileWeights {
  Weights weights;
  InputScales input_scales;
  Fp4Weights packed;  // `weights` has the same values, widened
};

OctileWeights read_octile_weights(const std::string& path);
// Packs the weights of the Linears that are `sparse`.
void write_octile_weights(const std::string& path, const OctileWeights& model,
                          const std::vector<std::string>& sparse);

}  // namespace octile::models
