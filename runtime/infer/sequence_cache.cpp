#include "octile/runtime/infer/sequence_cache.h"

#include <algorithm>
#include <numeric>

#include "octile/compiler/support/arithmetic.h"
#include "octile/ops/attention/paged.h"
#include "octile/runtime/models/transformer.h"

namespace octile::infer {
namespace {

using ops::kPageTokens;

bool gains_by_pages(const Target& target, const InferenceModel& model, std::int64_t capacity) {
  const auto has_groups = [](const BlockSpec& block) {
    const int group = block.attention.heads.queries / block.attention.heads.keys;
    return group > 1 && group <= ops::kQueryTileRows && can_be_paged(block.attention.options);
  };
  // The others have no splits, and would leave most of a GPU idle.
  const bool has_splits =
      model.options().precision != Precision::fp32 && (target.is_cpu() || target.has_async_copy());
  const bool fits = capacity <= model.spec().positions / kPageTokens * kPageTokens;
  return fits && capacity >= SequenceCache::kShortestPaged && has_splits &&
         std::ranges::all_of(model.spec().blocks, has_groups);
}

}  // namespace

SequenceCache::SequenceCache(const Context& context, const InferenceModel& model,
                             std::int64_t capacity)
    : model_(&model) {
  if (!gains_by_pages(context.target(), model, capacity)) {
    rows_ = model.make_cache(context, capacity);
    return;
  }
  padded_ = model.make_cache(context, round_up(capacity, kPageTokens));
  rows_ = padded_.slice(1, 0, capacity);
  view_as_pages(context);
  clear(context);
}

// A page's unused places are multiplied by zero, and so must be finite.
void SequenceCache::clear(const Context& context) const {
  if (padded_) context.stream().zero(padded_.data(), padded_.span_bytes());
}

void SequenceCache::view_as_pages(const Context& context) {
  const std::int64_t tokens = capacity(), pages = ceil_div(tokens, kPageTokens);
  const std::int64_t row = padded_.stride(1);
  for (std::int64_t index = 0; const BlockSpec& block : model_->spec().blocks) {
    const AttentionHeads heads = block.attention.heads;
    pages_.push_back({padded_[index++].strided({pages, 2 * heads.keys, kPageTokens, heads.size},
                                               {kPageTokens * row, heads.size, row, 1})});
  }
  const auto integers = [&](const std::vector<std::int32_t>& values) {
    Tensor tensor = context.empty(i32, {std::ssize(values)});
    context.write(tensor, values);
    return tensor;
  };
  std::vector<std::int32_t> in_order(pages);
  std::iota(in_order.begin(), in_order.end(), 0);
  batch_ = {.sequences = integers({0}),
            .lengths = integers({static_cast<std::int32_t>(tokens)}),
            .tile_starts = integers({0, 1}),
            .page_table = integers(in_order).strided({1, pages}, {pages, 1})};
}

Tensor SequenceCache::prefill(const Context& context, const Tensor& tokens) const {
  clear(context);
  return model_->next_logits(context, tokens, rows_);
}

Tensor SequenceCache::decode(const Context& context, const Tensor& token,
                             const Tensor& position) const {
  if (!padded_) return model_->decode(context, token, position, rows_);
  PagedBatch batch = batch_;
  batch.positions = position;
  const Transformer& transformer = model_->transformer();
  return transformer.head().logits(context, transformer.features(context, token, batch, pages_));
}

}  // namespace octile::infer
