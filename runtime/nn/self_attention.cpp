#include "octile/runtime/nn/self_attention.h"

#include "octile/compiler/support/error.h"

namespace octile {

void require_valid_heads(int width, int heads) {
  require(heads > 0 && width % heads == 0, "a width of {} cannot be divided among {} heads", width,
          heads);
  const int size = width / heads;
  require(size % 8 == 0 && size <= 128,
          "a width of {} with {} heads gives a head size of {}, which must be a multiple of 8, up "
          "to 128",
          width, heads, size);
}

SelfAttention::SelfAttention(const Scope& scope, int width, int heads, bool residual)
    : qkv_(scope, width, 3 * width, "qkv"),
      projection_(scope / "projection", width, width, {.save_original_input = scope.is_lean()}),
      heads_(heads),
      residual_(residual),
      lean_(scope.is_lean()) {
  require_valid_heads(width, heads);
}

Forward<SelfAttention::Saved> SelfAttention::forward(const Context& context, Mode mode,
                                                     const Tensor& x, Sequences sequences) const {
  auto [qkv, input] = qkv_.forward(context, mode, x);
  const Tensor residual = residual_ ? x : Tensor();
  const Quantizer& quantizer = projection_.input_quantizer();
  Saved saved{sequences, input, qkv};
  const bool casts_in_attention = is_fp8(quantizer.format()) && quantizer.can_fuse() && !lean_ &&
                                  sequences.tokens() > 0 &&
                                  attention_can_quantize(sequences, x.extent(1) / heads_);
  if (!casts_in_attention) {
    saved.attention = causal_attention(context, qkv, sequences, heads_);
    auto [y, projection] = projection_.forward(context, mode, saved.attention.output, residual);
    saved.projection = std::move(projection);
    return {y, std::move(saved)};
  }
  const QuantizedTensor attended =
      quantizer.produce(context, mode, x.extent(0), x.extent(1), [&](const Destination& to) {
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
  QuantizedTensor quantized = qkv_.linear().quantize_gradient(context, take(d_qkv));
  return qkv_.backpropagate(context, take(saved.input), take(quantized),
                            residual_ ? d_y : Tensor());
}

}  // namespace octile
