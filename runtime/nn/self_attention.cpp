#include "octile/runtime/nn/self_attention.h"

#include "octile/compiler/support/error.h"
#include "octile/runtime/functional/elementwise.h"
#include "octile/runtime/functional/paged_attention.h"
#include "octile/runtime/functional/rope.h"

namespace octile {
namespace {

// Some columns of a destination that has no blocks.
Destination slice_columns(Destination to, int first, int count) {
  QuantizedTensor& matrix = to.tensor;
  if (matrix.data) matrix.data = matrix.data.slice(1, first, count);
  if (matrix.transposed) matrix.transposed = matrix.transposed.slice(0, first, count);
  return to;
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
      qk_norm_(
          spec.qk_norm == QkNorm::none
              ? std::nullopt
              : std::optional(QueryKeyNorm(scope, heads_, spec.qk_norm, spec.qk_norm_epsilon))),
      projection_(scope / "projection", heads_.query_columns(), width,
                  {.bias = spec.projection_bias, .save_original_input = scope.is_lean()}),
      rope_{std::move(frequencies)},
      needs_rope_(spec.rope.has_value()),
      norm_precedes_rope_(qk_norm_ && !spec.qk_norm_follows_rope),
      fp8_(spec.fp8),
      residual_(residual),
      lean_(scope.is_lean()) {}

Forward<SelfAttention::Saved> SelfAttention::forward(const Context& context, Mode mode,
                                                     const Tensor& x, Sequences sequences,
                                                     const Rope& rope, const KvCache& cache) const {
  require(mode == Mode::evaluation || (!cache.entries && cache.paged == nullptr && !fp8_),
          "a KV cache and FP8 attention have no backward pass");
  require(x.extent(0) == sequences.tokens() || cache.position,
          "{} rows are not {} sequences of {} tokens", x.extent(0), sequences.batch,
          sequences.length);
  Saved saved{.sequences = sequences, .rope = rope.frequencies ? rope : rope_};
  require(saved.rope.frequencies || !needs_rope_,
          "this attention has RoPE, so forward() needs its frequencies");
  // Decoding applies RoPE itself.
  const bool decodes = cache.position || cache.paged != nullptr;
  require(!decodes || !qk_norm_ || norm_precedes_rope_, "decoding needs the QK norm before RoPE");
  const bool rotates = saved.rope.frequencies && !decodes;
  const bool fuses_rope = rotates && !norm_precedes_rope_;
  if (fuses_rope || (rotates && mode == Mode::training))
    saved.positions = token_positions(context, sequences);
  saved.qkv = context.empty(x.element(), {x.extent(0), qkv_.outputs()});
  qkv_.project(context, mode, norm_.forward(context, mode, x, qkv_, saved.input),
               steps::rope(fuses_rope ? saved.rope : Rope(), saved.positions,
                           heads_.queries + heads_.keys, heads_.size),
               into(saved.qkv));
  if (qk_norm_) saved.qk_norm = qk_norm_->forward(context, mode, saved.qkv);

  const Tensor residual = residual_ ? x : Tensor();
  if (cache.position) return {decode(context, saved, cache, residual)};
  if (cache.paged != nullptr) return {attend_to_pages(context, saved, *cache.paged, residual)};

  if (rotates && !fuses_rope) apply_rope(context, saved.qkv, sequences, heads_, saved.rope);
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
      projection_.weight().produce_tokens(context, 1, [&](const Destination& to) {
        decode_attention(context, saved.qkv, heads_, saved.rope, cache.position, cache.entries, to,
                         options_);
      });
  return projection_.project(context, Mode::evaluation, attended, residual);
}

Tensor SelfAttention::attend_to_pages(const Context& context, const Saved& saved,
                                      const PagedStep& step, const Tensor& residual) const {
  const Tensor attended = paged_attention(context, saved.qkv, heads_, saved.rope, step, options_);
  return projection_.forward(context, Mode::evaluation, attended, residual).output;
}

Tensor SelfAttention::attend(const Context& context, Mode mode, Saved& saved,
                             const Tensor& residual) const {
  const Sequences& sequences = saved.sequences;
  const auto attend_into = [&](const Destination& quantized) {
    saved.attention = causal_attention(context, saved.qkv, sequences, heads_, quantized, options_);
  };
  if (casts_in_attention(sequences)) {
    const QuantizedTensor attended = projection_.weight().produce(
        context, projection_.input_use(mode), saved.qkv.extent(0), attend_into);
    if (projection_.needs_input()) saved.projection = {Linear::save(attended)};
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
  AttentionGradient gradient = causal_attention_backward_unfinished(
      context, take(d_attended), take(saved.qkv), take(saved.attention), saved.sequences, heads_,
      options_);
  QuantizedTensor quantized = finish_gradient(context, take(gradient), saved);
  return norm_.backward(context, take(saved.input), qkv_, take(quantized),
                        residual_ ? d_y : d_residual);
}

// Scales the queries' sum, undoes RoPE and the norms, and casts the result.
QuantizedTensor SelfAttention::finish_gradient(const Context& context, AttentionGradient gradient,
                                               Saved& saved) const {
  const int queries = heads_.query_columns(), keys = heads_.keys * heads_.size;
  const auto inverse_rope = [&](int heads) {
    return steps::inverse_rope(saved.rope, saved.positions, heads, heads_.size);
  };
  const EpilogueSteps for_queries = steps::scale(gradient.d_q_scale) | inverse_rope(heads_.queries);
  const EpilogueSteps for_keys = inverse_rope(heads_.keys);

  if (casts_gradient_at_once()) {
    const auto write = [&](const Destination& to, const Tensor& sums) {
      const auto cast_from = [&](const Tensor& x, const EpilogueSteps& steps, int first) {
        const auto count = static_cast<int>(x.extent(1));
        cast(context, x, steps | steps::column_sums(sums ? sums.slice(0, first, count) : sums),
             slice_columns(to, first, count));
      };
      cast_from(gradient.d_q_sum, for_queries, 0);
      cast_from(gradient.d_qkv.slice(1, queries, 2 * keys), for_keys, queries);
    };
    return qkv_.produce_gradient(context, gradient.d_qkv.extent(0), write);
  }

  const Tensor d_queries = gradient.d_qkv.slice(1, 0, queries);
  const auto undo_norm = [&] { qk_norm_->backward(context, take(saved.qk_norm), gradient.d_qkv); };
  const auto undo_rope = [&](int first_head) {
    if (!saved.rope.frequencies) return;
    const int heads = heads_.queries + heads_.keys - first_head;
    const Tensor rotated = gradient.d_qkv.slice(1, first_head * heads_.size, heads * heads_.size);
    cast(context, rotated, inverse_rope(heads), into(rotated));
  };
  if (qk_norm_ && !norm_precedes_rope_) {
    cast(context, take(gradient.d_q_sum), steps::scale(gradient.d_q_scale), into(d_queries));
    undo_norm();
    undo_rope(0);
  } else {
    cast(context, take(gradient.d_q_sum), for_queries, into(d_queries));
    undo_rope(heads_.queries);
    if (qk_norm_) undo_norm();
  }
  return qkv_.quantize_gradient(context, gradient.d_qkv);
}

// The scale must be known beforehand, and the keys' FP8 columns must start on a 16-byte boundary.
bool SelfAttention::casts_gradient_at_once() const {
  const Quantizer& quantizer = qkv_.gradient_quantizer();
  return !qk_norm_ && is_fp8(quantizer.format()) && quantizer.can_fuse() &&
         !quantizer.has_blocks() && heads_.query_columns() % 16 == 0;
}

}  // namespace octile
