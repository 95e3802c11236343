#pragma once

#include "octile/ops/attention/mask.h"
#include "octile/ops/example.h"
#include "octile/ops/plan.h"

namespace octile::ops {

inline constexpr int kLargestHead = 256;

// Softmax attention, with no length-squared buffer. Tensors are
// [batch, heads, length, head_size] with any strides, so they can be views of one projection.
// A query that sees no key gives zeros.
struct AttentionShape {
  int batch = 1, heads = 1, length = 1;  // only guide the choice of a candidate
  int head_size = 64;                    // a multiple of 8, up to kLargestHead
  int group = 1;                         // query heads for each key and value head
  bool causal = true;
  bool padded = false;  // takes `lengths`, i32 [batch]: keys from there on are masked
  DType element = bf16;
  float scale = 0;       // of the scores; 0 stands for 1 / sqrt(head_size)
  bool dropout = false;  // of the weights, by a DropoutMask with a sheet for each head

  // A query sees this many keys that end with its own, and without `causal` this many that start
  // with it. 0 sets no limit.
  int window = 0, window_ahead = 0;
  bool bottom_right = false;  // the last query's own key is the last, not the first's the first
  float soft_cap = 0;         // a scaled score s becomes soft_cap * tanh(s / soft_cap)
  AttentionMask mask;         // hides more keys
  ScoreFunction score;        // follows the soft cap

  // The ragged layouts, where positions count from each sequence's first real token. Other rows may
  // hold anything, and their results are zeros.
  // Takes `spans_q` and `spans_k`, i32 [2, batch]: where the real rows begin, and where they end.
  bool spans = false;
  // Takes `cu_seqlens_q` and `cu_seqlens_k`, i32 [sequences + 1]: the row where each sequence
  // starts, and where the last one ends. Tensors have a batch of 1. The hint `batch` then counts
  // the sequences, and `length` all their tokens.
  bool packed = false;

  // Takes the `key_blocks` and `query_blocks` that AttentionBlockLists wrote for the same masks,
  // and visits no other block. This skips what a mask hides even if no interval can say it.
  bool block_lists = false;

  [[nodiscard]] bool is_ragged() const { return spans || packed; }

  void fields(auto&& f) {
    f("batch", batch), f("heads", heads), f("length", length), f("head_size", head_size);
    f("group", group), f("causal", causal), f("padded", padded), f("element", element);
    f("scale", scale), f("dropout", dropout), f("window", window), f("window_ahead", window_ahead);
    f("bottom_right", bottom_right), f("soft_cap", soft_cap), f("mask", mask), f("score", score);
    f("spans", spans), f("packed", packed), f("block_lists", block_lists);
  }
};

// Reads `q`, `k` and `v`. Writes `o`, and `log_sum`, f32 [batch, heads, length]: the LSE, which is
// the logarithm of each softmax's denominator, here to base 2.
struct AttentionForward : AttentionShape {
  static constexpr std::string_view kName = "attention_forward";

  // Also writes `o` in FP8 as `y`, under the ScalingSlot "y". Needs a head size that 16 divides.
  bool quantize = false;
  DType format = e4m3;
  bool transposed_copy = false;  // and as `y_transposed` [batch, heads, head_size, length]

  // `q`, `k` and, in place of `v`, `v_transposed` [batch, heads, head_size, length] are E4M3, with
  // `q_inverse_scale` and so on, f32 [1]. The softmax is in f32, and its weights become E4M3 too.
  bool fp8_operands = false;

  void fields(auto&& f) {
    AttentionShape::fields(f);
    f("quantize", quantize), f("format", format), f("transposed_copy", transposed_copy);
    f("fp8_operands", fp8_operands);
  }
};

// Reads `q`, `k`, `v`, `o`, `log_sum` and `d_o`. Writes `d_q`, `d_k` and `d_v`.
struct AttentionBackward : AttentionShape {
  static constexpr std::string_view kName = "attention_backward";

  bool deterministic = false;  // sums `d_q` in a fixed order on a GPU too, which is slower
  // In place of `d_q`, writes the f32 `d_q_sum` of its shape, for a kernel that reads it anyway.
  // That kernel must multiply it by the scale of the scores, and by dropout's.
  bool leaves_d_q_sum = false;

  void fields(auto&& f) {
    AttentionShape::fields(f);
    f("deterministic", deterministic), f("leaves_d_q_sum", leaves_d_q_sum);
  }
};

inline constexpr int kListedBlock = 128;  // queries by keys

// Tests every pair of `queries` by `keys` in `heads` heads, which are i32 scalars. For each block
// of queries it lists the blocks of keys that some head sees, in `key_blocks`, and the reverse in
// `query_blocks`. Both are i32 [batch, blocks, 2 + the other side's blocks]: how many are listed,
// how many of those are partly hidden, and then their numbers, the partly hidden first. No list is
// empty. To attention, a batch of 1 stands for every sequence.
struct AttentionBlockLists : AttentionShape {
  static constexpr std::string_view kName = "attention_block_lists";
};

std::vector<Candidate> candidates(const AttentionBlockLists& problem, const Target& target);
std::vector<Candidate> candidates(const AttentionForward& problem, const Target& target);
std::vector<Candidate> candidates(const AttentionBackward& problem, const Target& target);
Example<AttentionForward> example(const AttentionForward& problem);
Example<AttentionBackward> example(const AttentionBackward& problem);
ExampleData example_data(const AttentionShape& problem, std::string_view name,
                         const TensorLookup& tensor);

}  // namespace octile::ops
