#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "octile/runtime/infer/sampler.h"
#include "octile/runtime/models/inference_gpt.h"

namespace octile::infer {

struct GenerateOptions {
  std::int64_t tokens = 200;
  SamplingOptions sampling;
  int symbols = 0;  // only ids below this are chosen; 0 for the whole vocabulary
  std::vector<std::int32_t> end_tokens;  // any of these is the last
  std::function<void(std::int32_t)> on_token;
};

// The tokens that follow `prompt`, from a Decoder. Once the model's positions are used up, each
// comes from a whole forward pass over the latest tokens that fit.
std::vector<std::int32_t> generate(const Context& context, const InferenceModel& model,
                                   std::vector<std::int32_t> prompt,
                                   const GenerateOptions& options);
// The same, on an inference-only copy of the model.
std::vector<std::int32_t> generate(const Context& context, const Model& model,
                                   std::vector<std::int32_t> prompt,
                                   const GenerateOptions& options);

// Meets every problem that generating from a prompt of any length would: for a DryRun's context.
void dry_run_generation(const Context& context, const InferenceModel& model);
inline constexpr auto& rehearse_generation = dry_run_generation;  // its name in release 0.1.0

}  // namespace octile::infer
