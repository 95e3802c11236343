#include "octile/runtime/infer/generate.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "octile/compiler/support/error.h"
#include "octile/runtime/infer/decoder.h"
#include "octile/runtime/infer/token_counts.h"

namespace octile::infer {

std::vector<std::int32_t> generate(const Context& context, const InferenceModel& model,
                                   std::vector<std::int32_t> prompt,
                                   const GenerateOptions& options) {
  require(!prompt.empty(), "the prompt is empty, and the model needs a token to start from");
  if (options.tokens <= 0) return {};
  const std::int64_t prompt_length = std::ssize(prompt);
  const std::int64_t positions = model.spec().positions;
  // The last token is never fed back.
  const std::int64_t capacity =
      std::min(prompt_length + std::min(options.tokens - 1, positions), positions);
  std::optional<Decoder> decoder;
  Sampler sampler(options.sampling);

  std::vector<std::int32_t> sequence = std::move(prompt);
  const auto generated = [&] { return std::ssize(sequence) - prompt_length; };
  const auto next_tokens = [&]() -> std::vector<std::int32_t> {
    if (!decoder || decoder->is_full()) {
      const std::span seen = std::span(sequence).last(std::min(std::ssize(sequence), positions));
      // A cache cannot outlive the RoPE that its keys were rotated with.
      const std::int64_t room = std::min(capacity, model.spec().same_rope_until(std::ssize(seen)));
      if (!decoder || decoder->capacity() != room)
        decoder.emplace(context, model, room, options.symbols);
      return {sampler.choose(decoder->start(seen))};
    }
    if (options.sampling.temperature > 0) return {sampler.choose(decoder->append(sequence.back()))};
    return decoder->append_greedily(sequence.back(), options.tokens - generated());
  };
  for (bool has_ended = false; !has_ended && generated() < options.tokens;) {
    for (const std::int32_t token : next_tokens()) {
      sequence.push_back(token);
      if (options.on_token) options.on_token(token);
      has_ended = std::ranges::count(options.end_tokens, token) > 0;
      if (has_ended) break;
    }
  }
  return {sequence.begin() + prompt_length, sequence.end()};
}

std::vector<std::int32_t> generate(const Context& context, const Model& model,
                                   std::vector<std::int32_t> prompt,
                                   const GenerateOptions& options) {
  return generate(context, InferenceModel(context, model), std::move(prompt), options);
}

void dry_run_generation(const Context& context, const InferenceModel& model) {
  // A problem is tuned on its first use: a single token, since most of the time goes on those, and
  // otherwise the most tokens that it stands for.
  const ModelSpec& spec = model.spec();
  generate(context, model, {0}, {.tokens = 2});
  if (spec.positions >= SequenceCache::kShortestPaged)
    Decoder(context, model, std::bit_floor<unsigned>(spec.positions)).append(0);
  for (const std::int64_t length : distinct_token_counts(spec, spec.positions)) {
    if (length > 1) generate(context, model, std::vector<std::int32_t>(length), {.tokens = 1});
  }
}

}  // namespace octile::infer
