#include "octile/runtime/infer/generate.h"

#include <algorithm>

#include "octile/compiler/support/error.h"

namespace octile::infer {

std::vector<std::int32_t> generate(const Context& context, Gpt& model,
                                   std::vector<std::int32_t> prompt,
                                   const GenerateOptions& options) {
  const GptConfig& config = model.config();
  require(!prompt.empty(), "the prompt is empty, and the model needs a token to start from");
  for (const std::int32_t id : prompt) {
    require(id >= 0 && id < config.vocabulary, "token id {} is out of range for a vocabulary of {}",
            id, config.vocabulary);
  }

  const auto prompt_length = std::ssize(prompt);
  std::vector<std::int32_t> sequence = std::move(prompt);
  Sampler sampler(options.sampling);
  for (std::int64_t i = 0; i < options.tokens; ++i) {
    const std::int64_t length = std::min<std::int64_t>(std::ssize(sequence), config.positions);
    const Tensor window = context.empty(i32, {1, length});
    context.upload(window, std::as_bytes(std::span(sequence).last(length)));
    std::vector<float> logits = context.read_floats(model.next_logits(context, window));
    if (options.symbols > 0) logits.resize(std::min(options.symbols, config.vocabulary));
    sequence.push_back(sampler.choose(logits));
    if (options.on_token) options.on_token(sequence.back());
    if (std::ranges::count(options.end_tokens, sequence.back()) > 0) break;
  }
  return {sequence.begin() + prompt_length, sequence.end()};
}

}  // namespace octile::infer
