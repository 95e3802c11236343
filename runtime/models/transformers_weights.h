#pragma once

#include <string>

#include "octile/runtime/models/weights.h"

// Weights in the names and layouts of Hugging Face's `transformers`.
namespace octile::models {

// Every tensor's name, type and shape is checked at once, so that nothing is allocated for a folder
// that cannot load.
Weights read_transformers_weights(const std::string& folder, const GptConfig& config);
void write_transformers_weights(const std::string& path, const GptConfig& config,
                                const Weights& weights);

// Changes a GPT-2 so that it gives the same probabilities from logits that are centred on zero.
void centre_logits(Weights& weights, const GptConfig& config);

}  // namespace octile::models
