#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "octile/runtime/infer/sampler.h"
#include "octile/runtime/models/inference_model.h"

namespace octile::infer {

struct Request {
  std::vector<std::int32_t> prompt;
  std::int64_t max_tokens = 200;
  SamplingOptions sampling;
  std::vector<std::int32_t> end_tokens;  // any of these is the last
};

struct Completion {
  std::vector<std::int32_t> tokens;
  bool stopped = false;  // at an end token, and not at `max_tokens` or the model's last position
};

// A limit of 0 is chosen to suit the requests and the device.
struct BatchOptions {
  std::int64_t sequences = 256;   // the most that run at once
  std::int64_t step_tokens = 0;   // the most in one pass of the model; longer prompts go in chunks
  std::int64_t cache_tokens = 0;  // what the KV cache holds, rounded up to whole pages
  bool fp8_cache = false;
  int symbols = 0;  // only ids below this are chosen; 0 for the whole vocabulary

  bool operator==(const BatchOptions&) const = default;
};

// Is given a request's index and its completion, as each one ends.
using CompletionObserver = std::function<void(std::size_t, const Completion&)>;

// A completion for each request, in their order, by continuous batching over a paged KV cache.
// Throws InputError before any work if a request is bad, or could not fit the cache even alone.
std::vector<Completion> generate_batch(const Context& context, const InferenceModel& model,
                                       std::vector<Request> requests,
                                       const BatchOptions& options = {},
                                       const CompletionObserver& on_completion = {});

}  // namespace octile::infer
