#include "octile/runtime/infer/generate.h"

#include <algorithm>
#include <utility>

#include "octile/compiler/support/error.h"
#include "octile/ops/gemm/gemm.h"
#include "octile/runtime/infer/decoder.h"

namespace octile::infer {

std::vector<std::int32_t> generate(const Context& context, const InferenceGpt& model,
                                   std::vector<std::int32_t> prompt,
                                   const GenerateOptions& options) {
  require(!prompt.empty(), "the prompt is empty, and the model needs a token to start from");
  if (options.tokens <= 0) return {};
  const std::int64_t prompt_length = std::ssize(prompt);
  const std::int64_t positions = model.config().positions;
  // The last token is never fed back.
  Decoder decoder(context, model,
                  std::min(prompt_length + std::min(options.tokens - 1, positions), positions));
  Sampler sampler(options.sampling);

  std::vector<std::int32_t> sequence = std::move(prompt);
  for (std::int64_t i = 0; i < options.tokens; ++i) {
    const auto window = std::span(sequence).last(std::min<std::size_t>(sequence.size(), positions));
    std::span<const float> scores =
        i == 0 || decoder.is_full() ? decoder.start(window) : decoder.append(sequence.back());
    if (options.symbols > 0)
      scores = scores.first(std::min<std::size_t>(options.symbols, scores.size()));
    sequence.push_back(sampler.choose(scores));
    if (options.on_token) options.on_token(sequence.back());
    if (std::ranges::count(options.end_tokens, sequence.back()) > 0) break;
  }
  return {sequence.begin() + prompt_length, sequence.end()};
}

std::vector<std::int32_t> generate(const Context& context, Gpt& model,
                                   std::vector<std::int32_t> prompt,
                                   const GenerateOptions& options) {
  return generate(context, InferenceGpt(context, model), std::move(prompt), options);
}

void rehearse_generation(const Context& context, const InferenceGpt& model) {
  // A problem is tuned on its first use: a single token, since most of the time goes on those, and
  // otherwise the most tokens that it stands for.
  generate(context, model, {0}, {.tokens = 2});
  for (int length = model.config().positions, bucket = 0; length > 1; --length) {
    const int longer = std::exchange(bucket, ops::gemm_token_bucket(length));
    if (bucket == longer) continue;
    generate(context, model, std::vector<std::int32_t>(length), {.tokens = 1});
  }
}

}  // namespace octile::infer
