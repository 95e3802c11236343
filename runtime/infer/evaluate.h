#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "octile/runtime/nn/gpt.h"

namespace octile::infer {

// The mean cross-entropy of every token but the first, in nats. Each is predicted once, in windows
// as long as the model's context, of which the last may be shorter. After each window, `progress`
// hears how many tokens are done. May throw NonFiniteScores.
double mean_loss(const Context& context, Gpt& model, std::span<const std::int32_t> tokens,
                 const std::function<void(std::int64_t)>& progress);

}  // namespace octile::infer
