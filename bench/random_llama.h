#pragma once

#include <string>

#include "octile/runtime/models/inference_gpt.h"

// The model that generation is measured on.
namespace octile::bench {

// `shape` is WIDTHxHIDDENxLAYERS. Half of its positions go to the prompt.
GptConfig decoded_model(const std::string& shape, bool on_gpu);
void randomize(const Context& context, InferenceGpt& model);

}  // namespace octile::bench
