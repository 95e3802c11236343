#pragma once

#include "octile/ops/attention/visibility.h"

// Internal: where a batch's sequences lie in its tensors.
namespace octile::ops::attention {

ir::Builder::Extents head_extents(const AttentionShape& shape);

// How many sequences a packed call has.
std::int64_t packed_sequences(std::span<const ir::Argument> arguments);

class Layout {
 public:
  // Declares the tensors that say where sequences lie. `q` and `keys` give only their extents.
  Layout(ir::Builder& k, const AttentionShape& shape, const ir::Global& q, const ir::Global& keys);
  // Declares `q` and `k` too.
  static Layout of(ir::Builder& k, const AttentionShape& shape);

  [[nodiscard]] const ir::Global& tensor(Side side) const {
    return side == Side::queries ? q_ : keys_;
  }
  [[nodiscard]] ir::Value sequences() const;
  // `index` may be a tile.
  [[nodiscard]] Span span(ir::Value index, Side side) const;
  [[nodiscard]] Sequence sequence(ir::Value index) const;
  // The rows of one entry of the batch that are no padding.
  [[nodiscard]] Span real_rows(ir::Value batch, Side side) const;

  // The index of a token's row in a tensor of heads, at `column`.
  [[nodiscard]] ir::Index at(const Sequence& sequence, Side side, ir::Value head,
                             ir::Value position, const ir::Operand& column = 0) const;
  // The index of a query in a tensor that has one number for each.
  [[nodiscard]] ir::Index per_query(const Sequence& sequence, ir::Value head,
                                    ir::Value position) const;
  // The same in a copy where every sequence starts on a multiple of kAlignedQueries, as TMA needs.
  [[nodiscard]] ir::Index per_query_aligned(const Sequence& sequence, ir::Value head,
                                            ir::Value position) const;
  static constexpr int kAlignedQueries = 4;

  // Whether the rows after a sequence's end may hold anything, where a dense tensor has none.
  [[nodiscard]] bool has_foreign_rows(Side side) const {
    return ragged_ || (lengths_ && side == Side::keys);
  }

 private:
  [[nodiscard]] ir::Value batch_of(const Sequence& sequence) const;

  bool packed_, ragged_;
  ir::Global q_, keys_;
  std::optional<ir::Global> lengths_;
  std::vector<ir::Global> bounds_;  // for each Side
};

}  // namespace octile::ops::attention
