#include "octile/runtime/nn/self_attention.h"

#include "octile/compiler/support/error.h"
#include "octile/runtime/functional/elementwise.h"

namespace octile {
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

AttentionHeads with_head_size(int width, AttentionHeads heads) {
  require_valid_heads(width, heads);
  if (heads.size == 0) heads.size = width / heads.queries;
  return heads;
}

SelfAttention::SelfAttention(const Scope& scope, int width, const AttentionSpec& spec,
                             bool residual, bool has_norm, Tensor frequencies)
    : heads_(with_head_size(width, spec.heads)),
      options_(spec.options),
      norm_(scope, width, has_norm),
      qkv_(scope / "qkv", width, heads_.qkv_columns(), {.bias = spec.qkv_bias}),
      qk_norm_(spec.qk_norm == QkNorm::none
                   ? std::nullopt
                   : std::optional(QueryKeyNorm(scope, heads_, spec.qk_norm))),
      projection_(scope / "projection", heads_.query_columns(), width,
                  {.bias = spec.projection_bias, .save_original_input = scope.is_lean()}),
      rope_{std::move(frequencies)},
      needs_rope_(spec.rope.has_value()),
      fp8_(spec.fp8),
      residual_(residual),
      lean_(scope.is_lean()) {}

Forward<SelfAttention::Saved> SelfAttention::forward(const Context& context, Mode mode,
                                                     const Tensor& x, Sequences sequences,
                                                     const Rope& rope, const KvCache& cache) const {
  require(mode == Mode::evaluation || (!cache.entries && !fp8_),
          "a KV cache and FP8 attention have no backward pass");
  Saved saved{.sequences = sequences, .rope = rope.frequencies ? rope : rope_};
  require(saved.rope.frequencies || !needs_rope_,
          "this attention has RoPE, so forward() needs its frequencies");
  saved.qkv = context.empty(x.element(), {x.extent(0), qkv_.outputs()});
  qkv_.project(context, mode, norm_.forward(context, mode, x, qkv_, saved.input), {},
               into(saved.qkv));
  if (qk_norm_) saved.qk_norm = qk_norm_->forward(context, mode, saved.qkv);

  const Tensor residual = residual_ ? x : Tensor();
  if (cache.position) return {decode(context, saved, cache, residual)};

  if (saved.rope.frequencies) apply_rope(context, saved.qkv, sequences, heads_, saved.rope);
  if (cache.entries) {
    cast(context, saved.qkv.slice(1, heads_.query_columns(), cache.entries.extent(1)),
         into(cache.entries.slice(0, 0, x.extent(0))));
  }
  const Tensor y = attend(context, mode, saved, residual);
  return {y, std::move(saved)};
}

Tensor SelfAttention::decode(const Context& context, const Saved& saved, const KvCache& cache,
                             const Tensor& residual) const {
  const QuantizedTensor attended =
      projection_.weight().produce_token(context, [&](const Destination& to) {
        decode_attention(context, saved.qkv, heads_, saved.rope, cache.position, cache.entries, to,
                         options_);
      });
  return projection_.project(context, Mode::evaluation, attended, residual);
}

Tensor SelfAttention::attend(const Context& context, Mode mode, Saved& saved,
                             const Tensor& residual) const {
  const Sequences& sequences = saved.sequences;
  const auto attend_into = [&](const Destination& quantized) {
    saved.attention = causal_attention(context, saved.qkv, sequences, heads_, quantized, options_);
  };
  if (casts_in_attention(sequences)) {
    const QuantizedTensor attended =
        projection_.weight().produce(context, mode, saved.qkv.extent(0), attend_into);
    saved.projection = {Linear::save(attended)};
    return projection_.project(context, mode, attended, residual);
  }

  if (fp8_) {
    saved.attention.output = fp8_causal_attention(context, saved.qkv, sequences, heads_, options_);
  } else {
    attend_into({});
  }
  auto [y, projection] = projection_.forward(context, mode, saved.attention.output, residual);
  saved.projection = std::move(projection);
  return y;
}

bool SelfAttention::casts_in_attention(const Sequences& sequences) const {
  return projection_.weight().takes_fused_copy() && !lean_ && !fp8_ && sequences.tokens() > 0 &&
         attention_can_quantize(sequences, heads_.size);
}

Tensor SelfAttention::backward(const Context& context, Saved saved, const Tensor& d_y,
                               const Tensor& d_residual) const {
  Tensor d_attended = projection_.backward(context, take(saved.projection), d_y);
  Tensor d_qkv =
      causal_attention_backward(context, take(d_attended), take(saved.qkv), take(saved.attention),
                                saved.sequences, heads_, options_);
  if (saved.rope.frequencies)
    apply_rope(context, d_qkv, saved.sequences, heads_, saved.rope, /*inverse=*/true);
  if (qk_norm_) qk_norm_->backward(context, take(saved.qk_norm), d_qkv);
  QuantizedTensor quantized = qkv_.quantize_gradient(context, take(d_qkv));
  return norm_.backward(context, take(saved.input), qkv_, take(quantized),
                        residual_ ? d_y : d_residual);
}

}  // namespace octile
