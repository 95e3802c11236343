#include "octile/runtime/nn/self_attention.h"

#include "octile/compiler/support/error.h"

namespace octile {
namespace {

AttentionHeads with_size(int width, AttentionHeads heads) {
  require_valid_heads(width, heads);
  if (heads.size == 0) heads.size = width / heads.queries;
  return heads;
}

}  // namespace

void require_valid_heads(int width, AttentionHeads heads) {
  require(heads.queries > 0 && (heads.size != 0 || width % heads.queries == 0),
          "a width of {} cannot be divided among {} heads", width, heads.queries);
  require(heads.keys > 0 && heads.queries % heads.keys == 0,
          "{} heads cannot share {} heads of keys and values equally", heads.queries, heads.keys);
  const int size = heads.size != 0 ? heads.size : width / heads.queries;
  require(size > 0 && size % 8 == 0 && size <= ops::kLargestHead,
          "a width of {} with {} heads has a head size of {}, which must be a multiple of 8, up "
          "to {}",
          width, heads.queries, size, ops::kLargestHead);
}

SelfAttention::SelfAttention(const Scope& scope, int width, AttentionHeads heads, bool residual,
                             Tensor frequencies)
    : heads_(with_size(width, heads)),
      qkv_(scope, width, heads_.qkv_columns(), "qkv"),
      projection_(scope / "projection", heads_.query_columns(), width,
                  {.save_original_input = scope.is_lean()}),
      frequencies_(std::move(frequencies)),
      residual_(residual),
      lean_(scope.is_lean()) {}

Forward<SelfAttention::Saved> SelfAttention::forward(const Context& context, Mode mode,
                                                     const Tensor& x, Sequences sequences) const {
  auto [qkv, input] = qkv_.forward(context, mode, x);
  if (frequencies_) rotate(context, qkv, sequences, heads_, frequencies_);
  const Tensor residual = residual_ ? x : Tensor();
  const Quantizer& quantizer = projection_.input_quantizer();
  Saved saved{sequences, input, qkv};
  const bool casts_in_attention = is_fp8(quantizer.format()) && quantizer.can_fuse() && !lean_ &&
                                  sequences.tokens() > 0 &&
                                  attention_can_quantize(sequences, heads_.size);
  if (!casts_in_attention) {
    saved.attention = causal_attention(context, qkv, sequences, heads_);
    auto [y, projection] = projection_.forward(context, mode, saved.attention.output, residual);
    saved.projection = std::move(projection);
    return {y, std::move(saved)};
  }
  const QuantizedTensor attended = quantizer.produce(
      context, mode, x.extent(0), projection_.inputs(), [&](const Destination& to) {
        saved.attention = causal_attention(context, saved.qkv, sequences, heads_, to);
      });
  const Tensor y = context.empty(x.element(), {x.extent(0), x.extent(1)});
  projection_.project(context, mode, attended, {.residual = residual}, into(y));
  saved.projection = {Linear::save(attended)};
  return {y, std::move(saved)};
}

Tensor SelfAttention::backward(const Context& context, Saved saved, const Tensor& d_y) const {
  Tensor d_attended = projection_.backward(context, take(saved.projection), d_y);
  Tensor d_qkv = causal_attention_backward(context, take(d_attended), take(saved.qkv),
                                           take(saved.attention), saved.sequences, heads_);
  if (frequencies_) rotate(context, d_qkv, saved.sequences, heads_, frequencies_, /*inverse=*/true);
  QuantizedTensor quantized = qkv_.linear().quantize_gradient(context, take(d_qkv));
  return qkv_.backpropagate(context, take(saved.input), take(quantized),
                            residual_ ? d_y : Tensor());
}

}  // namespace octile
