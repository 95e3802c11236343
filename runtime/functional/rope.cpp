#include "octile/runtime/functional/rope.h"

#include "octile/compiler/support/error.h"
#include "octile/ops/epilogue/rope.h"
#include "octile/ops/rotary.h"

namespace octile {
namespace {

EpilogueSteps rope_step(const Rope& rope, const Tensor& positions, int heads, int head_size,
                        bool inverse) {
  if (!rope.frequencies) return {};
  require(rope.frequencies.rank() == 1 && rope.frequencies.size() > 0,
          "RoPE's frequencies must be a vector that is not empty");
  require(heads >= 0, "RoPE cannot rotate {} heads", heads);
  const int pairs =
      ops::rope_pairs(head_size, static_cast<int>(rope.frequencies.size()), rope.scale);
  return EpilogueSteps(
      ops::built_in::rope({head_size, pairs}, inverse),
      {positions, rope.frequencies, rope.scale, static_cast<float>(heads) * head_size});
}

}  // namespace

Tensor token_positions(const Context& context, Sequences sequences) {
  if (sequences.positions.rank != 0) return {sequences.positions, nullptr};
  Tensor positions = context.empty(f32, {sequences.tokens()});
  context.run(ops::TokenPositions{sequences.is_packed()},
              {{"positions", positions},
               {"length", sequences.length},
               {"rows_apart", sequences.sequence_first ? sequences.batch : 1},
               Named(ir::Argument{"cu_seqlens", sequences.cu_seqlens})});
  return positions;
}

EpilogueSteps steps::rope(const Rope& rope, const Tensor& positions, int heads, int head_size) {
  return rope_step(rope, positions, heads, head_size, /*inverse=*/false);
}

EpilogueSteps steps::inverse_rope(const Rope& rope, const Tensor& positions, int heads,
                                  int head_size) {
  return rope_step(rope, positions, heads, head_size, /*inverse=*/true);
}

}  // namespace octile
