#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "octile/runtime/io/corpus.h"
#include "octile/runtime/io/examples.h"
#include "octile/runtime/models/inference_model.h"

namespace octile::infer {

// `wanted`, or the model's context for 0. Rejects more than that.
int window_length(const ModelSpec& model, int wanted);

// Hears how many of the tokens are done.
using TokenProgress = std::function<void(std::int64_t)>;

// Calls visit(inputs, targets), both i32 [1, length], so that every token but the first is a target
// once. The last window may be shorter.
void for_each_window(const Context& context, std::span<const std::int32_t> tokens, int length,
                     const TokenProgress& progress,
                     const std::function<void(const Tensor&, const Tensor&)>& visit);

// The mean cross-entropy of those targets, in nats. May throw NonFiniteScores.
double mean_loss(const Context& context, const InferenceModel& model,
                 std::span<const std::int32_t> tokens, int length, const TokenProgress& progress);
// The same, with only a window of the tokens in memory at a time.
double mean_loss(const Context& context, const InferenceModel& model, const io::Corpus& tokens,
                 int length, const TokenProgress& progress);
// The same of the examples' scored tokens. Each example is a sequence, and must fit the context.
double mean_loss(const Context& context, const InferenceModel& model, const io::Examples& examples,
                 const TokenProgress& progress);

}  // namespace octile::infer
