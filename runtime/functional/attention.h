#pragma once

#include "octile/runtime/tensor/context.h"
#include "octile/runtime/tensor/quantized.h"

namespace octile {

// How rows of tokens form sequences.
struct Sequences {
  std::int64_t batch = 1, length = 0;
  bool sequence_first = false;  // rows are [length, batch], not [batch, length]

  [[nodiscard]] std::int64_t tokens() const { return batch * length; }
};

// A view of each sequence's last row, where there is one and the batch comes first.
Tensor last_rows(const Tensor& x, Sequences sequences);

// Each of the `keys` heads of keys and values serves an equal share of the heads of queries.
struct AttentionHeads {
  // A size of 0 is left to the matrix that the heads divide.
  constexpr AttentionHeads(int queries, int keys = 0, int size = 0)
      : queries(queries), keys(keys == 0 ? queries : keys), size(size) {}

  [[nodiscard]] int query_columns() const { return queries * size; }
  [[nodiscard]] int qkv_columns() const { return (queries + 2 * keys) * size; }

  int queries, keys, size;
};

struct AttentionResult {
  Tensor output;   // [tokens, width]
  Tensor log_sum;  // what the backward pass needs of the softmax
};

// Causal self-attention on `qkv`, whose rows are each token's queries, keys and values.
// If `quantized` is given, the output also goes there, in FP8.
AttentionResult causal_attention(const Context& context, const Tensor& qkv, Sequences sequences,
                                 AttentionHeads heads, const Destination& quantized = {});
// Whether each head and each sequence of an FP8 output would start on a 16-byte boundary.
constexpr bool attention_can_quantize(Sequences sequences, std::int64_t head_size) {
  return !sequences.sequence_first && sequences.length % 16 == 0 && head_size % 16 == 0;
}
// The output alone, from queries, keys and values that are each cast to E4M3 by their own amax.
Tensor fp8_causal_attention(const Context& context, const Tensor& qkv, Sequences sequences,
                            AttentionHeads heads);
// Returns the gradient of `qkv`.
Tensor causal_attention_backward(const Context& context, const Tensor& d_output, const Tensor& qkv,
                                 const AttentionResult& forward, Sequences sequences,
                                 AttentionHeads heads);

// Turns the queries and keys in place, as ops::Rotate says.
void rotate(const Context& context, const Tensor& qkv, Sequences sequences, AttentionHeads heads,
            const Tensor& frequencies, bool inverse = false);

}  // namespace octile
