#include "octile/ops/attention/visibility.h"

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/support/error.h"

namespace octile::ops::attention {

using namespace ir;

namespace {

constexpr int kNever = std::numeric_limits<int>::max();

Interval around(Value position, int behind, int ahead) {
  Interval interval;
  if (behind != 0) interval.begin = position - (behind - 1);
  if (ahead != 0) interval.end = position + ahead;
  return interval;
}

// Keeps a limit from 0 to `length`, so that no arithmetic on it can overflow.
Mask::Bounds clamped(const Mask::Bounds& bounds, Side side) {
  if (!bounds) return {};
  return [=](const Sequence& sequence, Value position) {
    Interval interval =
        bounds(sequence, maximum(minimum(position, span_of(sequence, side).length - 1), 0));
    for (std::optional<Value>* limit : {&interval.begin, &interval.end}) {
      if (*limit) *limit = minimum(maximum(**limit, 0), span_of(sequence, other(side)).length);
    }
    return interval;
  };
}

// A listed block is several of a kernel's. No list is empty, but an assembler that saw so would
// keep the masked loop's addresses in registers for the other one, and spill.
Blocks listed_blocks(const BlockList& list, int count, int size) {
  invariant(kListedBlock % count == 0 && kListedBlock % size == 0,
            "a tile of scores lies in several listed blocks");
  const int parts = kListedBlock / size;
  return {
      .count = list.count() * parts, .partial = list.partial() * parts, .size = size, .list = list};
}

}  // namespace

Mask band_mask(int behind, int ahead, bool bottom_right) {
  const auto surplus = [](const Sequence& s) { return s.keys.length - s.queries.length; };
  return {.keys =
              [=](const Sequence& s, Value query) {
                return around(bottom_right ? query + surplus(s) : query, behind, ahead);
              },
          .queries =
              [=](const Sequence& s, Value key) {
                return around(bottom_right ? key - surplus(s) : key, ahead, behind);
              }};
}

Mask padding_mask(bool queries_too) {
  return {.keys = [](const Sequence& s, Value) { return Interval{.end = s.keys.length}; },
          .queries =
              [=](const Sequence& s, Value key) {
                return Interval{select(key < s.keys.length, 0, kNever),
                                queries_too ? std::optional(s.queries.length) : std::nullopt};
              }};
}

Mask callers_mask(Builder& k, const AttentionMask& mask) {
  const Mask given = mask.define(k);
  return {clamped(given.keys, Side::queries), clamped(given.queries, Side::keys), given.keeps};
}

Mask mask_of(Builder& k, const AttentionShape& p) {
  // Past the end of a dense tensor, queries and their gradients are zeros, which add nothing to the
  // keys' gradients unless a score function makes their weights infinite.
  return band_mask(p.window, p.causal ? 1 : p.window_ahead, p.bottom_right) &
         padding_mask(p.is_ragged() || p.score) & callers_mask(k, p.mask);
}

Value Blocks::start(Value step) const {
  if (list) {
    const int parts = kListedBlock / size;
    return list->block(step / parts) * kListedBlock + step % parts * size;
  }
  if (wrapped) step = select(step < *wrapped, step + count, step) - *wrapped;
  return (descending ? edge - step : edge + step) * size;
}

Visibility::Visibility(Builder& k, const AttentionShape& shape, Side rows)
    : Visibility(mask_of(k, shape), rows) {
  if (!shape.block_lists) return;
  lists_ = k.input(block_lists_name(rows), i32, {dynamic, dynamic, dynamic}, size_of(i32));
}

Interval Visibility::limits(const Sequence& sequence, Value row) const {
  return (rows_ == Side::queries ? mask_.keys : mask_.queries)(sequence, row);
}

Blocks Visibility::blocks(const Sequence& sequence, Value first, int count, int size) const {
  if (lists_) return listed_blocks({*lists_, sequence.index, first}, count, size);
  Builder& k = first.builder();
  const Value length = span_of(sequence, other(rows_)).length;
  const Interval top = limits(sequence, first), bottom = limits(sequence, first + (count - 1));
  // Some row sees a part of each block from `begin` to `end`.
  const Value begin = top.begin ? minimum(maximum(*top.begin, 0), length) / size : k.constant(0);
  const Value end =
      maximum(ceil_div(bottom.end ? minimum(*bottom.end, length) : length, size), begin + 1);
  // Every row sees all of each block from `full_begin` to `full_end`.
  const Value full_begin =
      bottom.begin ? minimum(maximum(ceil_div(*bottom.begin, size), begin), end) : begin;
  const Value full_end = top.end ? maximum(minimum(*top.end, length) / size, full_begin) : end;

  // Both orders start at a causal mask's diagonal.
  const bool descending = rows_ == Side::queries;
  Blocks blocks{.count = end - begin,
                .edge = descending ? end - 1 : begin,
                .size = size,
                .descending = descending};
  blocks.partial = mask_.keeps ? blocks.count : blocks.count - (full_end - full_begin);
  if (descending && top.begin) blocks.wrapped = full_begin - begin;
  if (!descending && top.end) blocks.wrapped = end - full_end;
  return blocks;
}

Site Visibility::site(const Sequence& sequence, Value head, Value row, Value column,
                      Shape shape) const {
  Builder& k = head.builder();
  const Value down = k.row_indices(shape.rows) + row;
  const Value across = k.column_indices(shape.columns) + column;
  return rows_ == Side::queries ? Site{sequence, head, down, across}
                                : Site{sequence, head, across, down};
}

Value Visibility::sees(const Site& site, Value column) const {
  const bool by_query = rows_ == Side::queries;
  // A thread has few rows, so the limits are the rows'. They count from the block's first column,
  // which leaves a constant on the other side of each comparison.
  const Interval interval = limits(site.sequence, by_query ? site.query : site.key);
  const Value offsets =
      column.builder().column_indices((by_query ? site.key : site.query).shape().columns);
  std::optional<Value> seen;
  const auto need = [&](Value condition) { seen = seen ? *seen & condition : condition; };
  if (interval.begin) need(offsets >= *interval.begin - column);
  if (interval.end) need(offsets < *interval.end - column);
  if (mask_.keeps) need(mask_.keeps(site));
  return seen.value();
}

}  // namespace octile::ops::attention
