#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "octile/runtime/nn/inference_gpt.h"

namespace octile::infer {

// `wanted`, or the model's context for 0. Rejects more than that.
int window_length(const GptConfig& config, int wanted);

// Hears how many of the tokens are done.
using TokenProgress = std::function<void(std::int64_t)>;

// The mean cross-entropy of every token but the first, in nats. Each is predicted once, in windows
// of `length` tokens, of which the last may be shorter. May throw NonFiniteScores.
double mean_loss(const Context& context, InferenceGpt& model, std::span<const std::int32_t> tokens,
                 int length, const TokenProgress& progress);

// Fixes the scales of the model's FP8 inputs, to cover all that those windows bring.
void calibrate(const Context& context, InferenceGpt& model, std::span<const std::int32_t> tokens,
               int length, const TokenProgress& progress);

}  // namespace octile::infer
