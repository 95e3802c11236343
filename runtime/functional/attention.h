#pragma once

#include "octile/ops/attention/attention.h"
#include "octile/runtime/functional/dropout.h"
#include "octile/runtime/tensor/context.h"
#include "octile/runtime/tensor/quantized.h"

namespace octile {

// How rows of tokens form sequences.
struct Sequences {
  std::int64_t batch = 1, length = 0;
  bool sequence_first = false;     // rows are [length, batch], not [batch, length]
  ir::TensorView cu_seqlens = {};  // see packed()
  // For a padded batch, i32 [2, batch]: where each sequence's queries begin and end, and its keys.
  ir::TensorView query_spans = {}, key_spans = {};
  // For RoPE, f32 [tokens]. Without them, each sequence counts from 0.
  ir::TensorView positions = {};

  // Sequences of any lengths, end to end in `tokens` rows. `cu_seqlens`, i32 [sequences + 1], has
  // the row where each starts and where the last one ends; later rows are padding. Only the device
  // reads it, and the caller keeps it alive until the backward pass.
  static Sequences packed(std::int64_t tokens, const Tensor& cu_seqlens);

  [[nodiscard]] constexpr bool is_packed() const { return cu_seqlens.rank != 0; }
  [[nodiscard]] constexpr bool is_padded() const { return key_spans.rank != 0; }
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

// The forward pass, the backward pass and decoding must be given the same.
struct AttentionOptions {
  int window = 0;      // a query sees its latest `window` keys, itself included; 0 for all
  float scale = 0;     // of the scores; 0 for 1 / sqrt(head size)
  float soft_cap = 0;  // a scaled score s becomes soft_cap * tanh(s / soft_cap)

  ops::AttentionMask mask;       // hides more keys
  ops::ScoreFunction score;      // follows the soft cap
  std::vector<Named> arguments;  // the inputs that those two declare, which the caller keeps alive
  bool causal = true;            // false lets a query see later keys, unless `mask` hides them
  DropoutOptions dropout;        // of the weights; not in decoding
};

// Rotary position embedding.
struct Rope {
  // f32 [n], with 2n at most the head size: elements i and i + n of a head are rotated together,
  // and those from 2n on stay as they are. Undefined for no RoPE.
  Tensor frequencies;
  float scale = 1;  // multiplies the cosines and sines, as YaRN's attention factor does
};

struct AttentionResult {
  Tensor output;   // [tokens, width]
  Tensor log_sum;  // the LSE, which the backward pass needs
};

// Causal self-attention on `qkv`, whose rows are each token's queries, keys and values.
// If `quantized` is given, the output also goes there, in FP8.
AttentionResult causal_attention(const Context& context, const Tensor& qkv, Sequences sequences,
                                 AttentionHeads heads, const Destination& quantized = {},
                                 const AttentionOptions& options = {});
// Whether each head and each sequence of an FP8 output would start on a 16-byte boundary.
constexpr bool attention_can_quantize(Sequences sequences, std::int64_t head_size) {
  return !sequences.sequence_first && !sequences.is_packed() && !sequences.is_padded() &&
         sequences.length % 16 == 0 && head_size % 16 == 0;
}
// The output alone, from queries, keys and values that are each cast to E4M3 by their own amax.
Tensor fp8_causal_attention(const Context& context, const Tensor& qkv, Sequences sequences,
                            AttentionHeads heads, const AttentionOptions& options = {});
// Returns the gradient of `qkv`.
Tensor causal_attention_backward(const Context& context, const Tensor& d_output, const Tensor& qkv,
                                 const AttentionResult& forward, Sequences sequences,
                                 AttentionHeads heads, const AttentionOptions& options = {});
// The same, for a caller whose next kernel can finish the queries' gradient as it reads it.
struct AttentionGradient {
  Tensor d_qkv;    // the queries' columns are left unwritten
  Tensor d_q_sum;  // f32 [tokens, width]: their gradient is this times `d_q_scale`
  float d_q_scale;
};
AttentionGradient causal_attention_backward_unfinished(const Context& context,
                                                       const Tensor& d_output, const Tensor& qkv,
                                                       const AttentionResult& forward,
                                                       Sequences sequences, AttentionHeads heads,
                                                       const AttentionOptions& options = {});

// Applies RoPE to the queries and keys in place, or with `inverse` to their gradients.
void apply_rope(const Context& context, const Tensor& qkv, Sequences sequences,
                AttentionHeads heads, const Rope& rope, bool inverse = false);

// One new token, whose `qkv` and `y` are a row each, attends to the `position` tokens in the KV
// cache and joins them. ops::AttentionDecode has the shapes. An FP8 `y` with no scale is scaled
// from a bound on its amax.
void decode_attention(const Context& context, const Tensor& qkv, AttentionHeads heads,
                      const Rope& rope, const Tensor& position, const Tensor& cache,
                      const Destination& y, const AttentionOptions& options = {});

// The forms of release 0.1.
inline void rotate(const Context& context, const Tensor& qkv, Sequences sequences,
                   AttentionHeads heads, const Tensor& frequencies, bool inverse = false) {
  apply_rope(context, qkv, sequences, heads, {frequencies}, inverse);
}
template <std::same_as<Tensor> Frequencies>
void decode_attention(const Context& context, const Tensor& qkv, AttentionHeads heads,
                      const Frequencies& frequencies, const Tensor& position, const Tensor& cache,
                      const Destination& y) {
  decode_attention(context, qkv, heads, Rope{frequencies}, position, cache, y);
}

}  // namespace octile
