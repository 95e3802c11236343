#include "octile/compiler/nvptx/sparsity.h"

#include "octile/compiler/ir/operations.h"

namespace octile::nvptx {

// The four lanes that share rows g and g + 8 of a result also share their positions. In FP8 each
// has one whole word; otherwise each has half a word of both rows.
Sparsity::Sparsity(const Threads& threads, const Window& positions, DType operand) {
  Emitter& e = threads.emitter();
  const Reg lane = threads.lane();
  const Reg row = threads.warp() * 16 + (lane >> 2);
  if (is_fp8(operand)) {
    cursor_.emplace(positions, Position{row + (lane & 1) * 8, lane >> 1 & 1});
    return;
  }
  cursor_.emplace(positions, Position{row, e.word(0)});
  halves_ = e.select(equal(lane & 1, 0), e.word(0x5410), e.word(0x7632));
}

Reg Sparsity::metadata(Coordinate at) const {
  const auto word = [&](int down) {
    const Address address = cursor_->at({at.row + down, at.column / ir::kTermsPerPositionWord});
    return load_words(address, size_of(i32), address.base.emitter().truth(true))[0];
  };
  return (halves_ ? pick_bytes(word(0), word(8), *halves_) : word(0)) ^ ir::kPositionFlip;
}

}  // namespace octile::nvptx
