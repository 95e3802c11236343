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
      residual_(residual) {
  require_valid_heads(width, heads);
}

Forward<SelfAttention::Saved> SelfAttention::forward(const Context& context, Mode mode,
                                                     const Tensor& x, Sequences sequences) const {
  auto [qkv, input] = qkv_.forward(context, mode, x);
  const AttentionResult attention = causal_attention(context, qkv, sequences, heads_);
  auto [y, projection] =
      projection_.forward(context, mode, attention.output, residual_ ? x : Tensor());
  return {y, {sequences, input, qkv, attention, projection}};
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
