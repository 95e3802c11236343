#pragma once

#include "octile/runtime/tensor/context.h"
#include "octile/runtime/tensor/quantized.h"

namespace octile {

// How rows of tokens form sequences.
struct Sequences {
  std::int64_t batch = 1, length = 0;

  [[nodiscard]] std::int64_t tokens() const { return batch * length; }
};

struct AttentionResult {
  Tensor output;   // [tokens, width]
  Tensor log_sum;  // what the backward pass needs of the softmax
};

// Causal self-attention on `qkv` [tokens, 3 * width]: each row's queries, keys and values.
// If `quantized` is given, the output also goes there, in FP8.
AttentionResult causal_attention(const Context& context, const Tensor& qkv, Sequences sequences,
                                 int heads, const Destination& quantized = {});
// Whether each head and each sequence of an FP8 output would start on a 16-byte boundary.
constexpr bool attention_can_quantize(Sequences sequences, std::int64_t head_size) {
  return sequences.length % 16 == 0 && head_size % 16 == 0;
}
// Returns the gradient of `qkv`.
Tensor causal_attention_backward(const Context& context, const Tensor& d_output, const Tensor& qkv,
                                 const AttentionResult& forward, Sequences sequences, int heads);

}  // namespace octile
