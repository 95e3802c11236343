#include "octile/runtime/train/stride_check.h"

#include <algorithm>

#include "octile/runtime/infer/generate.h"
#include "octile/runtime/io/dataset.h"

namespace octile::train {
namespace {

// With no KV cache, since an adapter is merged into an inference model only from its files.
std::vector<std::int32_t> generate_adapted(const Context& context, Model& model,
                                           std::vector<std::int32_t> sequence, int count) {
  for (int i = 0; i < count; ++i) {
    const auto seen =
        std::span(sequence).last(std::min<int>(sequence.size(), model.spec().positions));
    const Tensor tokens = context.empty(i32, {1, std::ssize(seen)});
    context.upload(tokens, std::as_bytes(seen));
    sequence.push_back(
        infer::Sampler({}).choose(context.read_floats(model.next_logits(context, tokens))));
  }
  return {sequence.end() - count, sequence.end()};
}

}  // namespace

StrideCheck check_stride(const Context& context, Model& model, std::uint64_t seed) {
  constexpr int kPrompt = 8, kGenerated = 24;
  std::vector<std::int32_t> sequence(kPrompt + kGenerated);
  // Training counts its windows up from 0.
  io::StrideTask(kPrompt + kGenerated - 1, seed).read(-1, sequence);

  StrideCheck check{.prompt = {sequence.begin(), sequence.begin() + kPrompt}};
  try {
    check.generated = model.options().lora
                          ? generate_adapted(context, model, check.prompt, kGenerated)
                          : infer::generate(context, model, check.prompt, {.tokens = kGenerated});
  } catch (const infer::NonFiniteScores&) {
    return check;
  }
  check.passed = std::ranges::equal(check.generated, std::span(sequence).last(kGenerated));
  return check;
}

}  // namespace octile::train
