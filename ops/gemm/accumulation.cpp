#include "octile/ops/gemm/accumulation.h"

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/schedule/pipeline.h"

namespace octile::ops::gemm {

using namespace ir;

std::vector<Block> accumulate_fast(Builder& k, const Terms& terms) {
  const Variable sum = k.undefined_variable({f32, terms.shape});
  k.loop(0, terms.steps, 1, [&](Value step) {
    const auto [a, b] = terms.acquire();
    k.mma(sum, a, b, step != 0);
    k.mma_wait(1);
    k.when(step != 0, terms.release);
  });
  terms.all_issued();
  k.mma_wait(0);
  terms.release();
  return {{0, 0, sum}};
}

Shape promoted_block(Shape share) {
  constexpr int kWidest = 192;
  return {schedule::kConsumerRows, share.columns > kWidest ? share.columns / 2 : share.columns};
}

std::vector<Block> accumulate_promoted(Builder& k, const Terms& terms) {
  const Type part{f32, promoted_block(terms.shape)};
  std::vector<Block> blocks;
  for (int row = 0; row < terms.shape.rows; row += part.shape.rows) {
    for (int column = 0; column < terms.shape.columns; column += part.shape.columns) {
      blocks.push_back({row, column, k.variable(k.full(part, 0))});
    }
  }
  k.loop(0, terms.steps, 1, [&](Value) {
    const auto [a, b] = terms.acquire();
    for (const Block& block : blocks) {
      const Variable partial = k.undefined_variable(part);
      k.mma(partial, a.rows(block.row, part.shape.rows),
            b.columns(block.column, part.shape.columns), false);
      k.mma_wait(0);
      if (&block == &blocks.back()) terms.release();
      block.sum.set(block.sum + partial);
    }
  });
  terms.all_issued();
  return blocks;
}

}  // namespace octile::ops::gemm
