#include "octile/ops/attention/layout.h"

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/support/error.h"

namespace octile::ops::attention {

using namespace ir;

Builder::Extents head_extents(const AttentionShape& shape) {
  return {shape.packed ? 1 : dynamic, dynamic, dynamic, shape.head_size};
}

std::int64_t packed_sequences(std::span<const Argument> arguments) {
  const std::int64_t starts = tensor_argument(arguments, "cu_seqlens_q").extents[0];
  require(starts >= 1 && tensor_argument(arguments, "cu_seqlens_k").extents[0] == starts,
          "attention: cu_seqlens must be [sequences + 1], for the queries and the keys alike");
  return starts - 1;
}

Layout::Layout(Builder& k, const AttentionShape& shape, const Global& q, const Global& keys)
    : packed_(shape.packed), ragged_(shape.is_ragged()), q_(q), keys_(keys) {
  const auto integers = [&](const char* name, const Builder::Extents& extents) {
    return k.input(name, i32, extents, size_of(i32));
  };
  if (shape.padded) lengths_ = integers("lengths", {dynamic});
  if (shape.spans) bounds_ = {integers("spans_q", {2, dynamic}), integers("spans_k", {2, dynamic})};
  if (shape.packed)
    bounds_ = {integers("cu_seqlens_q", {dynamic}), integers("cu_seqlens_k", {dynamic})};
}

Layout Layout::of(Builder& k, const AttentionShape& shape) {
  const Global q = k.input("q", shape.element, head_extents(shape));
  return {k, shape, q, k.input("k", shape.element, head_extents(shape))};
}

Value Layout::sequences() const { return packed_ ? bounds_[0].extent(0) - 1 : q_.extent(0); }

Span Layout::span(Value index, Side side) const {
  if (!ragged_) {
    const Value zero = index.builder().constant(0), stored = tensor(side).extent(2);
    if (!has_foreign_rows(side)) return {zero, stored};
    return {zero, minimum(maximum(lengths_->load({index}), 0), stored)};
  }
  const auto bound = [&](int end) {
    const Index at = packed_ ? Index{index + end} : Index{end, index};
    return bounds_[static_cast<int>(side)].load(at, index.shape());
  };
  const Value first = bound(0);
  return {first, bound(1) - first};
}

Sequence Layout::sequence(Value index) const {
  return {index, span(index, Side::queries), span(index, Side::keys)};
}

Span Layout::real_rows(Value batch, Side side) const {
  if (!packed_) return span(batch, side);
  const Global& starts = bounds_[static_cast<int>(side)];
  const Value first = starts.load({0});
  return {first, starts.load({sequences()}) - first};
}

Value Layout::batch_of(const Sequence& sequence) const {
  return packed_ ? q_.builder().constant(0) : sequence.index;
}

Index Layout::at(const Sequence& sequence, Side side, Value head, Value position,
                 const Operand& column) const {
  return {batch_of(sequence), head, span_of(sequence, side).first + position, column};
}

Index Layout::per_query(const Sequence& sequence, Value head, Value position) const {
  return {batch_of(sequence), head, sequence.queries.first + position};
}

Index Layout::per_query_aligned(const Sequence& sequence, Value head, Value position) const {
  if (!packed_) return {sequence.index, head, position};
  const Value first =
      (sequence.queries.first & -kAlignedQueries) + sequence.index * kAlignedQueries;
  return {batch_of(sequence), head, first + position};
}

}  // namespace octile::ops::attention
