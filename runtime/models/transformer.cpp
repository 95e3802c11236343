#include "octile/runtime/models/transformer.h"

#include <map>

#include "octile/runtime/functional/elementwise.h"
#include "octile/runtime/functional/embedding.h"
#include "octile/runtime/functional/operands.h"
#include "octile/runtime/functional/paged_attention.h"

namespace octile {
namespace {

std::vector<TransformerLayer> make_blocks(const Scope& scope, const ModelSpec& spec) {
  std::vector<TransformerLayer> blocks;
  blocks.reserve(spec.blocks.size());
  for (const BlockSpec& block : spec.blocks) {
    blocks.emplace_back(scope / std::to_string(blocks.size()), spec.width, block);
  }
  return blocks;
}

}  // namespace

Transformer::Transformer(const Scope& scope, const ModelSpec& spec, const HeadOptions& head)
    : Transformer(spec, scope.with_style(spec.style), head) {}

Transformer::Transformer(const ModelSpec& spec, const Scope& scope, const HeadOptions& head)
    : token_table_(&scope.matrix("token_embedding.weight", spec.vocabulary, spec.width)),
      position_table_(spec.position_embedding
                          ? &scope.matrix("position_embedding.weight", spec.positions, spec.width)
                          : nullptr),
      blocks_(make_blocks(scope / "blocks", spec)),
      head_(
          scope.with_style(spec.style),
          spec.tied_head ? *token_table_ : scope.matrix("head.weight", spec.vocabulary, spec.width),
          spec.logits, head),
      activation_(scope.activation()),
      embedding_scale_(spec.embedding_scale),
      padding_token_(spec.padding_token) {}

void Transformer::allocate(const Context& context, const ModelSpec& spec) {
  std::map<std::vector<float>, Tensor> tables;
  const auto table_of = [&](const std::vector<float>& frequencies) {
    Tensor& table = tables[frequencies];
    if (table || frequencies.empty()) return table;
    table = context.empty(f32, {std::ssize(frequencies)});
    context.write(table, frequencies);
    return table;
  };
  for (const BlockSpec& block : spec.blocks) {
    const RopeSpec rope = block.attention.rope.value_or(RopeSpec());
    inputs_.push_back({{table_of(rope.frequencies), rope.scale},
                       {table_of(rope.long_frequencies), rope.scale},
                       rope.short_positions,
                       block.attention.cache_columns()});
  }
}

Tensor Transformer::embed(const Context& context, const Batch& batch,
                          const Tensor& first_position) const {
  const Tensor table = position_table_ != nullptr ? position_table_->value : Tensor();
  Tensor x =
      octile::embed(context, batch.tokens, token_table_->value, batch.positions ? Tensor() : table,
                    activation_, first_position, embedding_scale_);
  if (!table || !batch.positions) return x;
  Tensor sum = empty_like(context, x);
  cast(context, octile::embed(context, batch.positions, table, {}, activation_), steps::residual(x),
       into(sum));
  return sum;
}

void Transformer::add_embedding_gradients(const Context& context, const Batch& batch,
                                          const Tensor& d_x) const {
  if (token_table_->is_constant) return;
  const Tensor& d_tokens = token_table_->gradient_to_add_to(context);
  const Tensor d_table =
      position_table_ != nullptr ? position_table_->gradient_to_add_to(context) : Tensor();
  embed_backward(context, batch.tokens, d_x, d_tokens, batch.positions ? Tensor() : d_table,
                 embedding_scale_, padding_token_);
  if (d_table && batch.positions) embed_backward(context, batch.positions, d_x, d_table, {});
}

Forward<TransformerLayer::Saved> Transformer::forward(const Context& context, Mode mode, int block,
                                                      const Tensor& x, const Batch& batch,
                                                      const KvCache& cache) const {
  // All the keys in a cache must have the same RoPE, so there its capacity decides.
  const std::int64_t length = cache.entries ? cache.entries.extent(0) : batch.tokens.extent(1);
  const BlockInputs& own = inputs_[block];
  const bool is_long = own.long_rope.frequencies && length > own.short_positions;
  return blocks_[block].forward(context, mode, x, batch.sequences,
                                is_long ? own.long_rope : own.rope, cache, batch.token_weights);
}

Tensor Transformer::features(const Context& context, const Batch& batch,
                             const KvCache& cache) const {
  context.stream().end_overlap();  // so that the weights are invariant
  Tensor x = embed(context, batch, cache.position);
  for (int block = 0; block < blocks_.size(); ++block) {
    KvCache own = cache;
    if (cache.entries) own.entries = cache.entries[block].slice(1, 0, inputs_[block].cache_columns);
    x = forward(context, Mode::evaluation, block, x, batch, own).output;
  }
  return x;
}

Tensor Transformer::features(const Context& context, const Tensor& tokens, const PagedBatch& batch,
                             std::span<const KvPages> cache) const {
  const std::int64_t rows = tokens.size();
  const auto as_row = [&](const Tensor& vector) { return vector.strided({1, rows}, {rows, 1}); };
  const Sequences sequences{1, rows};
  context.stream().end_overlap();  // so that the weights and the batch are invariant
  Tensor x = embed(context, {as_row(tokens), sequences, as_row(batch.positions)});
  for (int block = 0; block < blocks_.size(); ++block) {
    const BlockInputs& own = inputs_[block];
    const PagedStep step{batch, cache[block], own.long_rope.frequencies, own.short_positions};
    x = blocks_[block]
            .forward(context, Mode::evaluation, x, sequences, own.rope, {.paged = &step})
            .output;
  }
  return x;
}

}  // namespace octile
