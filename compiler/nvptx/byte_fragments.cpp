#include "octile/compiler/nvptx/byte_fragments.h"

#include <array>

namespace octile::nvptx {
namespace {

// Within each group of lanes, the ith of the lower half takes one piece from both lanes 2i and
// 2i + 1, and the ith of the upper half takes their other piece. Selectors are pick_bytes's.
struct Regrouping {
  int stride, lanes;           // of a group
  std::array<int, 2> pieces;   // from a lane's two words
  std::array<int, 2> results;  // from the even lane's piece and the odd one's
};

Regs regroup(const Threads& threads, const Tile& tile, const Regrouping& how) {
  Emitter& e = threads.emitter();
  const Reg lane = threads.lane();
  const int half = how.lanes / 2 * how.stride;
  const Reg is_even = equal(lane & how.stride, 0);
  const Reg is_lower = equal(lane & half, 0);
  const Reg even_source = (lane & ~(2 * half - how.stride)) + (lane & (half - how.stride)) * 2;
  const Reg source = e.select(is_lower, even_source, even_source + how.stride);

  // Odd lanes send their pieces in the other order, so that each shuffle serves both halves.
  const Regs words = to_words(tile.type, tile.elements);
  Regs regrouped;
  for (std::size_t i = 0; i < words.size(); i += 2) {
    const auto exchange = [&](int turn) {
      const Reg piece = e.select(is_even, e.word(how.pieces[turn]), e.word(how.pieces[1 - turn]));
      return e.execute("shfl.sync.idx.b32 $0, $1, $2, 31, -1;",
                       {pick_bytes(words[i], words[i + 1], piece), source ^ turn * how.stride},
                       {Kind::word})[0];
    };
    const Reg first = exchange(0), second = exchange(1);
    for (const int result : how.results) {
      constexpr int kOtherWord = 0x4444;
      regrouped.push_back(pick_bytes(
          first, second, e.select(is_lower, e.word(result), e.word(result ^ kOtherWord))));
    }
  }
  return regrouped;
}

}  // namespace

bool is_byte_fragments(const Tile& tile) {
  const ir::Shape shape = tile.shape();
  const int warps = tile.layout->warps();
  return is_fp8(tile.type) && shape.rows % (16 * warps) == 0 && shape.columns % 32 == 0 &&
         *tile.layout == RegisterLayout::accumulator(shape, warps);
}

Tile to_byte_operand(const Threads& threads, const Tile& tile) {
  const Regs words = regroup(threads, tile, {1, 4, {0x3210, 0x7654}, {0x5410, 0x7632}});
  return {tile.type, share(RegisterLayout::byte_operand(tile.shape(), threads.warps())),
          from_words(tile.type, words, tile.layout->size())};
}

Regs pair_rows(const Threads& threads, const Tile& tile) {
  return regroup(threads, tile, {4, 8, {0x5410, 0x7632}, {0x5140, 0x7362}});
}

}  // namespace octile::nvptx
