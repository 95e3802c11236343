#include "octile/ops/gemm/accumulation.h"

#include <algorithm>
#include <deque>

#include "octile/compiler/ir/functions.h"
#include "octile/ops/mx/packed.h"

namespace octile::ops::gemm {

using namespace ir;

namespace {

// Runs `count` steps. The products take turns in `registers`, so with two sets one is in flight
// while the other is added.
void promote_steps(Builder& k, const MainLoop& loop, const std::vector<Block>& blocks,
                   const std::vector<Variable>& registers, Value first, int count) {
  struct Product {
    const Block& block;
    Variable value;
    Scaling scaling;
  };
  std::deque<Product> in_flight;
  const auto add_oldest = [&] {
    const auto& [block, value, scaling] = in_flight.front();
    k.mma_wait(static_cast<int>(in_flight.size()) - 1);
    if (&block == &blocks.back()) loop.release();
    block.sum.set(block.sum + scaling(value.get()));
    in_flight.pop_front();
  };

  // Were this a constant, the assembler would be free to take a third set of registers. For the
  // first use of each set it is one, so that both are free between passes and in the epilogue.
  const Value never = registers.size() == 1 ? k.constant(false) : first < 0;
  std::size_t issued = 0;
  for (int step = 0; step < count; ++step) {
    const OperandTiles operands = loop.acquire(first + step);
    for (const Block& block : blocks) {
      const Value accumulate = issued < registers.size() ? k.constant(false) : never;
      const Variable& product = registers[issued++ % registers.size()];
      const Shape shape = product.type().shape;
      k.mma(product, operands.a.rows(block.row, shape.rows),
            operands.b.columns(block.column, shape.columns), accumulate);
      in_flight.push_back(
          {block, product, operands.scaling ? operands.scaling(block) : std::identity()});
      if (in_flight.size() == registers.size()) add_oldest();
    }
  }
  while (!in_flight.empty()) add_oldest();
}

}  // namespace

std::vector<Block> accumulate_fast(Builder& k, const MainLoop& loop) {
  const Variable sum = k.undefined_variable({f32, loop.shape});
  const auto issue = [&](Value step, bool accumulate) {
    const OperandTiles operands = loop.acquire(step);
    k.mma(sum, operands.a, operands.b, accumulate);
  };
  // With the first step peeled, the assembler sees that it does not read the last work tile's sum,
  // and lets the epilogue reuse those registers.
  issue(k.constant(0), false);
  k.loop(1, loop.steps, 1, [&](Value step) {
    issue(step, true);
    k.mma_wait(1);
    loop.release();
  });
  loop.all_issued();
  k.mma_wait(0);
  loop.release();
  return {{0, 0, sum}};
}

std::vector<Block> accumulate_sparse(Builder& k, const MainLoop& loop) {
  const Variable sum = k.undefined_variable({f32, loop.shape});
  k.loop(0, loop.steps, 1, [&](Value step) {
    const OperandTiles operands = loop.acquire(step);
    k.sparse_mma(sum, operands.a, *operands.positions, operands.b, step != 0);
    k.mma_wait(0);
    loop.release();
  });
  loop.all_issued();
  return {{0, 0, sum}};
}

std::vector<Block> accumulate_widened(Builder& k, const MainLoop& loop, const MxFormat& format) {
  const Variable sum = k.variable(k.full({f32, loop.shape}, 0));
  const auto words = static_cast<int>(packed_words(kPackedChunk));
  const auto scale_words = static_cast<int>(packed_scale_words(format, kPackedChunk));
  k.loop(0, loop.steps, 1, [&](Value step) {
    const OperandTiles operands = loop.acquire(step);
    for (int chunk = 0; chunk < operands.b.shape().rows / kPackedChunk; ++chunk) {
      widen_chunk(format, operands.a.columns(chunk * words, words),
                  operands.scales->columns(chunk * scale_words, scale_words),
                  [&](int column, Value fragment) {
                    k.mma(sum, fragment,
                          operands.b.rows(chunk * kPackedChunk + column, kFragmentColumns), true);
                  });
      k.mma_wait(0);  // frees the fragments' registers
    }
    loop.release();
  });
  loop.all_issued();
  return {{0, 0, k.variable(sum * widening_factor(format))}};
}

std::vector<Block> accumulate_promoted(Builder& k, const MainLoop& loop, Shape block,
                                       bool overlapped) {
  std::vector<Block> blocks;
  for (int row = 0; row < loop.shape.rows; row += block.rows) {
    for (int column = 0; column < loop.shape.columns; column += block.columns) {
      blocks.push_back({row, column, k.variable(k.full({f32, block}, 0))});
    }
  }
  std::vector registers = {k.undefined_variable({f32, block})};
  if (overlapped) registers.push_back(k.undefined_variable({f32, block}));

  // The assembler serialises products that stay in flight around a loop and are then read, so the
  // overlap ends with each pass, and a pass takes several steps.
  constexpr int kProductsInPass = 4;
  const int pass = std::max<int>(kProductsInPass / blocks.size(), 1);
  const Value singly = overlapped ? loop.steps % pass : loop.steps;
  k.loop(0, singly, 1, [&](Value step) { promote_steps(k, loop, blocks, registers, step, 1); });
  if (overlapped) {
    k.loop(singly, loop.steps, pass,
           [&](Value step) { promote_steps(k, loop, blocks, registers, step, pass); });
  }
  loop.all_issued();
  return blocks;
}

void add_product(Builder& k, const std::vector<Block>& blocks, const std::vector<Value>& scales,
                 const SharedTile& a, const SharedTile& b) {
  for (const Block& block : blocks) {
    for (const Value& scale : scales) block.sum.set(block.sum * scale);
  }
  for (const auto& [row, column, sum] : blocks) {
    const Shape shape = sum.type().shape;
    k.mma(sum, a.rows(row, shape.rows), b.columns(column, shape.columns), true);
  }
  k.mma_wait(0);
}

}  // namespace octile::ops::gemm
