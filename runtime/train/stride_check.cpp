#include "octile/runtime/train/stride_check.h"

#include <algorithm>

#include "octile/runtime/infer/generate.h"
#include "octile/runtime/io/dataset.h"

namespace octile::train {

StrideCheck check_stride(const Context& context, Model& model, std::uint64_t seed) {
  constexpr int kPrompt = 8, kGenerated = 24;
  std::vector<std::int32_t> sequence(kPrompt + kGenerated);
  // Training counts its windows up from 0.
  io::StrideTask(kPrompt + kGenerated - 1, seed).read(-1, sequence);

  StrideCheck check{.prompt = {sequence.begin(), sequence.begin() + kPrompt}};
  try {
    check.generated = infer::generate(context, model, check.prompt, {.tokens = kGenerated});
  } catch (const infer::NonFiniteScores&) {
    return check;
  }
  check.passed = std::ranges::equal(check.generated, std::span(sequence).last(kGenerated));
  return check;
}

}  // namespace octile::train
