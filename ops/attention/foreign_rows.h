#pragma once

#include "octile/compiler/schedule/barriers.h"
#include "octile/compiler/schedule/tile_writer.h"
#include "octile/ops/attention/layout.h"

// Internal. A sequence's last block runs on into foreign rows: padding, or the next sequence. These
// keep a kernel from using or overwriting them.
namespace octile::ops::attention {

// A weight of zero does not hide a NaN from a product, so foreign rows are zeroed in shared memory.
// All the consumers call this together, and share the work.
class RowEraser {
 public:
  RowEraser(ir::Builder& k, ir::Value consumer, int consumers)
      : consumer_(consumer), consumers_(consumers), barrier_(k, consumers, "erased") {}

  // Keeps the first `real` tokens of tiles of one shape, which lie along `axis`.
  void erase(const std::vector<ir::SharedTile>& tiles, ir::Value real, int axis = 0) const;

 private:
  ir::Value consumer_;
  int consumers_;
  schedule::ConsumerBarrier barrier_;
};

class RowWriter {
 public:
  struct Result {
    ir::Global tensor;
    ir::Index at;
    ir::Value tile;
  };

  // Whole tiles go through `writer` if they are `staged`.
  RowWriter(const AttentionShape& shape, const Target& target, schedule::TileWriter& writer,
            bool staged)
      : writer_(writer),
        ragged_(shape.is_ragged()),
        has_tma_(target.has(Feature::tma)),
        staged_(staged) {}

  // Writes tiles of equal height, of which only `real_rows` belong to the sequence.
  void store(ir::Value real_rows, const std::vector<Result>& results) const;

 private:
  void store_directly(ir::Value real_rows, const Result& result) const;

  schedule::TileWriter& writer_;
  bool ragged_, has_tma_, staged_;
};

struct Output {
  const char* name;
  DType element;
  Side side;
};
// Zeroes the rows of a ragged batch's outputs that belong to no sequence.
ir::Kernel zero_padding(const AttentionShape& shape, const std::vector<Output>& outputs);

}  // namespace octile::ops::attention
