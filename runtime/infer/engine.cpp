#include "octile/runtime/infer/engine.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <numeric>

#include "octile/compiler/support/error.h"
#include "octile/ops/attention/paged.h"

namespace octile::infer {
namespace {

constexpr std::int64_t kMostRows = 1 << 20;

// The last token is never fed back.
std::int64_t most_cached(const Request& request, const ModelSpec& spec) {
  const std::int64_t positions = spec.positions;
  return std::min(std::ssize(request.prompt) + std::min(request.max_tokens - 1, positions),
                  positions);
}

std::vector<Request> validated(std::vector<Request> requests, const ModelSpec& spec,
                               const BatchOptions& options) {
  const auto require_limit = [](const char* name, std::int64_t value, std::int64_t most) {
    require(value >= 0 && value <= most, "the limit on {} must be from 0 to {}, not {}", name, most,
            value);
  };
  require_limit("sequences", options.sequences, kMostRows);
  require_limit("a step's tokens", options.step_tokens, kMostRows);
  require_limit("the KV cache's tokens", options.cache_tokens, std::numeric_limits<int>::max());
  for (std::size_t i = 0; i < requests.size(); ++i) {
    try {
      validate(requests[i], spec, options);
    } catch (const InputError& error) {
      reject("request {}: {}", i, error.what());
    }
  }
  return requests;
}

BatchLimits choose_limits(const Context& context, const InferenceModel& model,
                          const std::vector<Request>& requests, const BatchOptions& options) {
  const std::int64_t step_tokens =
      options.step_tokens > 0 ? options.step_tokens : default_step_tokens(context, model);
  std::vector<std::int64_t> needs;
  needs.reserve(requests.size() + 1);
  for (const Request& request : requests)
    needs.push_back(pages_for(most_cached(request, model.spec())));
  if (needs.empty()) needs.push_back(1);
  std::ranges::sort(needs, std::greater());
  const std::int64_t sequences = std::min(
      {options.sequences > 0 ? options.sequences : kMostRows, step_tokens, std::ssize(needs)});

  // The rest of the memory is for a step's temporaries, and for tuning.
  const std::size_t page_bytes = BatchRunner::page_bytes(model, options);
  const auto affordable = static_cast<std::int64_t>(context.device().available_bytes() / 4 * 3 /
                                                    std::max<std::size_t>(page_bytes, 1));
  const std::int64_t allowed =
      options.cache_tokens > 0 ? pages_for(options.cache_tokens) : affordable;
  for (std::size_t i = 0; i < requests.size(); ++i) {
    const std::int64_t most = most_cached(requests[i], model.spec());
    require(
        pages_for(most) <= allowed,
        "request {}: the prompt and its completion may take {} tokens, and there is memory for a "
        "KV cache of only {}; lower its max_tokens",
        i, most, allowed * ops::kPageTokens);
  }
  const std::int64_t wanted = std::reduce(needs.begin(), needs.begin() + sequences);
  return {sequences, step_tokens, std::min(wanted, allowed), needs.front()};
}

std::vector<Sequence> sequences_of(const std::vector<Request>& requests, const ModelSpec& spec) {
  std::vector<Sequence> sequences;
  sequences.reserve(requests.size());
  for (const Request& request : requests)
    sequences.push_back({sequences.size(), request.prompt, most_cached(request, spec)});
  return sequences;
}

}  // namespace

void validate(const Request& request, const ModelSpec& spec, const BatchOptions& options) {
  require(!request.prompt.empty(),
          "the prompt is empty, and the model needs a token to start from");
  require(std::ssize(request.prompt) <= spec.positions,
          "the prompt has {} tokens, and the model's context holds {}", request.prompt.size(),
          spec.positions);
  for (const std::int32_t id : request.prompt) {
    require(id >= 0 && id < spec.vocabulary, "token id {} is out of range for a vocabulary of {}",
            id, spec.vocabulary);
  }
  require(request.max_tokens >= 1, "max_tokens must be at least 1, not {}", request.max_tokens);
  request.sampling.validate();
  const std::int64_t most = most_cached(request, spec);
  require(options.cache_tokens == 0 || pages_for(most) <= pages_for(options.cache_tokens),
          "the prompt and its completion may take {} tokens, and the KV cache holds only {}", most,
          pages_for(options.cache_tokens) * ops::kPageTokens);
}

Engine::Engine(const Context& context, const InferenceModel& model, std::vector<Request> requests,
               const BatchOptions& options)
    : spec_(&model.spec()),
      requests_(validated(std::move(requests), *spec_, options)),
      limits_(choose_limits(context, model, requests_, options)),
      scheduler_(sequences_of(requests_, *spec_), limits_),
      runner_(context, model, limits_, options) {}

Engine::Finished Engine::step() {
  const std::vector<Chunk> chunks = scheduler_.plan();
  if (chunks.empty()) return {};
  std::vector<ops::SampleSettings> sampling;
  for (const Chunk& chunk : chunks) {
    if (chunk.is_last()) sampling.push_back(next_draw(*chunk.sequence));
  }
  const std::vector<std::int32_t> tokens = runner_.run(chunks, sampling);

  Finished finished;
  for (auto token = tokens.begin(); const Chunk& chunk : chunks) {
    const bool is_last = chunk.is_last();
    chunk.sequence->cached += chunk.count;
    if (is_last) append(*chunk.sequence, *token++, finished);
  }
  return finished;
}

ops::SampleSettings Engine::next_draw(const Sequence& sequence) const {
  const Request& request = requests_[sequence.index];
  const SamplingOptions& sampling = request.sampling;
  return {static_cast<float>(sampling.temperature), static_cast<float>(sampling.top_p),
          static_cast<std::int32_t>(std::clamp<std::int64_t>(sampling.top_k, 0, spec_->vocabulary)),
          static_cast<std::int32_t>(sequence.tokens.size() - request.prompt.size()), sampling.seed};
}

void Engine::append(Sequence& sequence, std::int32_t token, Finished& finished) {
  const Request& request = requests_[sequence.index];
  if (token < 0) throw NonFiniteScores(fmt::format("request {}: ", sequence.index));
  sequence.tokens.push_back(token);
  const bool stopped = std::ranges::count(request.end_tokens, token) > 0;
  if (stopped || sequence.cached == sequence.longest) {
    const auto first = sequence.tokens.begin() + std::ssize(request.prompt);
    finished.emplace_back(sequence.index, Completion{{first, sequence.tokens.end()}, stopped});
    scheduler_.finish(sequence);
  } else if (sequence.cached == spec_->same_rope_until(sequence.cached)) {
    sequence.cached = 0;  // its keys were rotated with frequencies that it has outgrown
  }
}

}  // namespace octile::infer
