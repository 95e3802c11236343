#include "octile/compiler/nvptx/products.h"

#include <fmt/core.h>

#include <map>

#include "octile/compiler/ir/type_rules.h"
#include "octile/compiler/nvptx/elementwise.h"
#include "octile/compiler/support/arithmetic.h"

namespace octile::nvptx {
namespace {

using ir::Shape;

constexpr int kBlock = 16;

bool has_mma_sync(const Target& target, DType type) {
  return type == f16 || (is_fp8(type) ? target.has_fp8() : target.has_bf16_mma());
}

bool suits_mma_sync(const Target& target, const LeftOperand& a, const Window& b) {
  const DType type = b.type();
  const auto* window = std::get_if<Window>(&a);
  return has_mma_sync(target, type) && b.shape.columns % kBlock == 0 &&
         b.shape.rows * size_of(type) % layout::kMmaDepthBytes == 0 &&
         FragmentMover::suits(b.transposed()) &&
         (window == nullptr || FragmentMover::suits(*window));
}

// The same product as mma_sync's, by the instruction that also scales each block of K.
Regs block_scaled_mma_sync(DType a_type, DType b_type, const Regs& sum, const Regs& a,
                           const Regs& b) {
  constexpr int kOnes = 0x7f7f7f7f;  // in E8M0
  Emitter& e = sum[0].emitter();
  return e.update(
      fmt::format("mma.sync.aligned.m16n8k32.row.col.kind::mxf8f6f4.block_scale.scale_vec::1X."
                  "f32.{0}.{1}.f32.ue8m0 {2}, {3}, {4}, {2}, $14, {{0, 0}}, $14, {{0, 0}};",
                  name_of(a_type), name_of(b_type), operand_list(0, 4), operand_list(8, 4),
                  operand_list(12, 2)),
      sum, {a[0], a[1], a[2], a[3], b[0], b[1], e.word(kOnes)});
}

Regs widen_pairs(DType type, Reg word) {
  return {widen_fp8_pair(type, word, 0), widen_fp8_pair(type, word, 1)};
}

// One 16 by 8 result, over 32 bytes of K.
Regs mma_sync(const Threads& threads, DType a_type, DType b_type, Regs sum, const Regs& a,
              const Regs& b) {
  if (is_fp8(a_type) && threads.kernel().block_scaled_mma)
    return block_scaled_mma_sync(a_type, b_type, sum, a, b);
  // The assembler would widen them too, but into separate sums, for which registers run out. Both
  // operands take K in the same new order.
  if (is_fp8(a_type) && threads.target().emulates_fp8()) {
    for (const int half : {0, 1}) {
      const Regs upper = widen_pairs(a_type, a[2 * half]),
                 lower = widen_pairs(a_type, a[2 * half + 1]);
      sum = mma_sync(threads, f16, f16, sum, {upper[0], lower[0], upper[1], lower[1]},
                     widen_pairs(b_type, b[half]));
    }
    return sum;
  }
  Emitter& e = threads.emitter();
  const auto instruction = [&](int depth, int b_words) {
    return fmt::format("mma.sync.aligned.m16n8k{0}.row.col.{1}.{2} {3}, {4}, {5}, {3};", depth,
                       product_types(a_type, b_type), a_type == i8 ? "s32" : "f32",
                       operand_list(0, 4), operand_list(8, 2 * b_words),
                       operand_list(8 + 2 * b_words, b_words));
  };
  if (threads.target().has_bf16_mma()) {
    return e.update(instruction(layout::kMmaDepthBytes / size_of(a_type), 2), sum,
                    {a[0], a[1], a[2], a[3], b[0], b[1]});
  }
  sum = e.update(instruction(8, 1), sum, {a[0], a[1], b[0]});
  return e.update(instruction(8, 1), sum, {a[2], a[3], b[1]});
}

// The same over 64 bytes of K, of which `a` holds half, and then their positions.
Regs sparse_mma_sync(const Target& target, DType a_type, DType b_type, const Regs& sum, Regs a,
                     const Regs& b) {
  // Without the promise that positions ascend, newer cards sort them first.
  constexpr int kFirstWithOrderedMetadata = 85;
  const bool is_ordered = target.ptx_version() >= kFirstWithOrderedMetadata;
  a.insert(a.end(), b.begin(), b.end());
  return sum[0].emitter().update(
      fmt::format(
          "mma.sp{6}.sync.aligned.m16n8k{0}.row.col.f32.{1}.{2}.f32 {3}, {4}, {5}, {3}, $12, 0;",
          2 * layout::kMmaDepthBytes / size_of(a_type), name_of(a_type), name_of(b_type),
          operand_list(0, 4), operand_list(8, 4), operand_list(13, 4),
          is_ordered ? "::ordered_metadata" : ""),
      sum, a);
}

Regs multiply_on_tensor_cores(const Threads& threads, const LeftOperand& a,
                              const Sparsity& sparsity, const Window& b, const Tile& sum) {
  const int band = kBlock * threads.warps();
  const FragmentMover b_mover(threads, b.transposed(), 0);
  std::optional<FragmentMover> a_mover;
  if (const auto* window = std::get_if<Window>(&a)) a_mover.emplace(threads, *window, kBlock);

  Regs sums = registers_of(sum);
  // Beside so large a sum, the assembler would spill to widen many fragments ahead of their use.
  const bool is_crowded = is_fp8(b.type()) && threads.target().emulates_fp8() && sums.size() >= 128;
  const int depth = layout::kMmaDepthBytes / size_of(b.type());
  for (int term = 0; term < b.shape.rows; term += depth * sparsity.ratio()) {
    std::vector<Regs> lefts;
    for (int row = 0; row < sum.shape().rows; row += band) {
      const Coordinate at = {row, term / sparsity.ratio()};
      lefts.push_back(a_mover ? a_mover->load(at) : operand_fragment(std::get<Tile>(a), at));
      if (sparsity) lefts.back().push_back(sparsity.metadata({row, term}));
    }
    for (int column = 0; column < b.shape.columns; column += kBlock) {
      if (is_crowded && column % (2 * kBlock) == 0)
        execute_in_own_block(threads.emitter(), "bar.warp.sync -1;");
      std::array<Regs, 2> rights;
      for (int part = 0; part < sparsity.ratio(); ++part) {
        const Regs block = b_mover.load({column, term + part * depth});
        for (int word = 0; word < block.size(); ++word) rights[word % 2].push_back(block[word]);
      }
      for (int i = 0; i < lefts.size(); ++i) {
        for (const int half : {0, 1}) {
          const int index = sum.layout->find({i * band, column + 8 * half});
          if (index < 0) continue;
          const auto first = sums.begin() + index;
          const Regs before(first, first + 4);
          std::ranges::copy(
              sparsity ? sparse_mma_sync(threads.target(), type_of(a), b.type(), before, lefts[i],
                                         rights[half])
                       : mma_sync(threads, type_of(a), b.type(), before, lefts[i], rights[half]),
              first);
        }
      }
    }
  }
  return sums;
}

Regs multiply_in_loop(const Threads& threads, const Window& a, const Window& b, const Tile& sum) {
  Emitter& e = threads.emitter();
  const RegisterLayout& layout = *sum.layout;
  const Position position = threads.position(layout);
  std::vector<Slot> slots;
  for (const Element& element : sum.elements) {
    e.store(slots.emplace_back(e.slot(kind_of(sum.type))), element.reg);
  }

  e.loop(e.word(0), e.word(b.shape.rows), e.word(1), [&](Reg term) {
    const WindowCursor left(a, {position.row, term});
    const WindowCursor right(b, {term, position.column});
    std::map<Coordinate, Reg> rows;
    std::map<Coordinate, Reg> columns;
    const auto factor = [&](std::map<Coordinate, Reg>& loaded, const WindowCursor& cursor,
                            DType type, Coordinate offset) {
      if (!loaded.contains(offset)) {
        const Regs words = load_words(cursor.at(offset), size_of(type), e.truth(true));
        loaded[offset] = widen(type, from_words(type, words, 1)[0]);
      }
      return loaded[offset];
    };
    for (int i = 0; i < layout.size(); ++i) {
      const auto [row, column] = layout.registers()[i];
      const Reg x = factor(rows, left, a.type(), {row, 0});
      e.store(slots[i], x * factor(columns, right, b.type(), {0, column}) + e.load(slots[i]));
    }
  });

  Regs sums;
  for (const Slot slot : slots) sums.push_back(e.load(slot));
  return sums;
}

void fill_with_zeros(const Threads& threads, Reg base, int bytes) {
  Emitter& e = threads.emitter();
  for (int first = 0; first < bytes; first += 16 * ir::kWarpSize * threads.warps()) {
    store_words({base + threads.index() * 16, first}, 16, Regs(4, e.word(0)),
                below(threads.index() * 16, bytes - first));
  }
  threads.sync();
}

}  // namespace

Regs multiply_now(Threads& threads, const LeftOperand& a, const Sparsity& sparsity, const Window& b,
                  const Tile& sum, bool is_fast) {
  if (allows_tensor_cores(a, is_fast) && suits_mma_sync(threads.target(), a, b)) {
    return multiply_on_tensor_cores(threads, a, sparsity, b, sum);
  }
  if (const auto* window = std::get_if<Window>(&a))
    return multiply_in_loop(threads, *window, b, sum);

  const Tile& tile = std::get<Tile>(a);
  const SharedLayout layout = SharedLayout::padded({tile.type, tile.shape()});
  const Window spilled{layout, threads.claim_scratch(layout.bytes()), tile.shape()};
  store_shared(threads, spilled, tile);
  threads.sync();
  return multiply_in_loop(threads, spilled, b, sum);
}

Tile lower_dot(Threads& threads, const Tile& a, const Tile& b, bool is_fast) {
  const int terms = a.shape().columns;
  const int depth = round_up(terms, layout::kMmaDepthBytes / size_of(a.type));
  const Shape left = {round_up(a.shape().rows, kBlock * threads.warps()), depth};
  const Shape right = {depth, round_up(b.shape().columns, kBlock)};
  // The tensor cores read all but 16-bit operands only with K along the rows.
  const bool flips = size_of(b.type) == 1 || (b.type == f32 && is_fast);
  const SharedLayout a_layout = SharedLayout::padded({a.type, left});
  const SharedLayout b_layout = SharedLayout::padded({b.type, flips ? right.transposed() : right});
  const int bytes = a_layout.bytes() + b_layout.bytes();
  const Reg scratch = threads.claim_scratch(bytes);
  const Window a_window{a_layout, scratch, left};
  const Window b_window{b_layout, scratch + a_layout.bytes(), right, flips};

  // Spare rows and columns only reach results that nobody reads, but spare terms reach them all.
  if (depth != terms) fill_with_zeros(threads, scratch, bytes);
  store_shared(threads, a_window, a);
  store_shared(threads, b_window, b);
  threads.sync();

  const LayoutPointer layout =
      share(RegisterLayout::accumulator({a.shape().rows, b.shape().columns}, threads.warps()));
  const DType sum = ir::sum_type(a.type);
  const Reg zero = identity(threads.emitter(), ir::Combiner::add, sum);
  const Tile zeros = make_tile(sum, layout, Regs(layout->size(), zero));
  return make_tile(sum, layout, multiply_now(threads, a_window, {}, b_window, zeros, is_fast));
}

}  // namespace octile::nvptx
