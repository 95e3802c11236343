#pragma once

#include <limits>

#include "octile/ops/attention/attention.h"
#include "octile/ops/attention/block_lists.h"

// Internal: Octile's own masks, and what kernels make of a mask.
namespace octile::ops::attention {

// A query sees the `behind` keys that end with its own, and the `ahead` keys that start with it.
// 0 sets no limit. With `bottom_right`, the last query's own key is the last one.
Mask band_mask(int behind, int ahead, bool bottom_right = false);
// Hides the keys past a sequence's end and, if asked, the queries.
Mask padding_mask(bool queries_too);
// A caller's mask, whose limits are asked only about positions that exist.
Mask callers_mask(ir::Builder& k, const AttentionMask& mask);

enum class Side : std::uint8_t { queries, keys };

constexpr Side other(Side side) { return side == Side::queries ? Side::keys : Side::queries; }
inline const Span& span_of(const Sequence& sequence, Side side) {
  return side == Side::queries ? sequence.queries : sequence.keys;
}
// The table that has a list for each block of that side.
constexpr const char* block_lists_name(Side side) {
  return side == Side::queries ? "key_blocks" : "query_blocks";
}

// The blocks that a work tile visits: at least one. They are taken in a cycle that starts with the
// partial ones at both ends, so that a kernel needs just one loop with a mask and one without.
struct Blocks {
  ir::Value count, partial;
  ir::Value edge;                    // the number of the first block, or descending of the last
  std::optional<ir::Value> wrapped;  // how many partial blocks the far end has
  int size = 0;
  bool descending = false;
  std::optional<BlockList> list;  // which gives the order instead

  // The position at which a step's block starts.
  [[nodiscard]] ir::Value start(ir::Value step) const;
};

// A mask, as seen by a kernel whose tiles of scores have `rows` down their rows.
class Visibility {
 public:
  Visibility(Mask mask, Side rows) : mask_(std::move(mask)), rows_(rows) {}
  // With all of a problem's masks, and its block lists.
  Visibility(ir::Builder& k, const AttentionShape& shape, Side rows);

  // The blocks of `size` columns that the `count` rows from `first` on have to visit.
  [[nodiscard]] Blocks blocks(const Sequence& sequence, ir::Value first, int count, int size) const;
  // The scores of `shape` that start at (`row`, `column`).
  [[nodiscard]] Site site(const Sequence& sequence, ir::Value head, ir::Value row, ir::Value column,
                          ir::Shape shape) const;
  // Which of them count.
  [[nodiscard]] ir::Value sees(const Site& site, ir::Value column) const;

 private:
  [[nodiscard]] Interval limits(const Sequence& sequence, ir::Value row) const;

  Mask mask_;
  Side rows_;
  std::optional<ir::Global> lists_;
};

// All of a problem's masks together.
Mask mask_of(ir::Builder& k, const AttentionShape& shape);

// What a hidden score becomes.
inline constexpr float kHidden = -std::numeric_limits<float>::infinity();

}  // namespace octile::ops::attention
