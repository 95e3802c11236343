#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "octile/runtime/infer/sampler.h"
#include "octile/runtime/nn/gpt.h"

namespace octile::infer {

struct GenerateOptions {
  std::int64_t tokens = 200;
  SamplingOptions sampling;
  int symbols = 0;  // only ids below this are chosen; 0 for the whole vocabulary
  std::vector<std::int32_t> end_tokens;  // any of these is the last
  std::function<void(std::int32_t)> on_token;
};

// The tokens that follow `prompt`. Each comes from a whole forward pass over as many of the latest
// tokens as the model has positions.
std::vector<std::int32_t> generate(const Context& context, Gpt& model,
                                   std::vector<std::int32_t> prompt,
                                   const GenerateOptions& options);

}  // namespace octile::infer
