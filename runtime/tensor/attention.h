#pragma once

#include "octile/runtime/tensor/context.h"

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
AttentionResult causal_attention(const Context& context, const Tensor& qkv, Sequences sequences,
                                 int heads);
// Returns the gradient of `qkv`.
Tensor causal_attention_backward(const Context& context, const Tensor& d_output, const Tensor& qkv,
                                 const AttentionResult& forward, Sequences sequences, int heads);

}  // namespace octile
