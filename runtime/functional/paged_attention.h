#pragma once

#include "octile/runtime/functional/attention.h"

// Internal: attention over a paged KV cache. ops/attention/paged.h has the shapes.
namespace octile {

// One block's keys and values.
struct KvPages {
  Tensor entries;
  Tensor scales;  // if the entries are FP8

  static KvPages zeros(const Context& context, DType element, AttentionHeads heads,
                       std::int64_t pages);
  static std::size_t page_bytes(DType element, AttentionHeads heads);
};

// Where the tokens of one pass belong. Only the device reads these, so a graph serves any batch.
// Attention reads them early, so a Stream::end_overlap() must follow any kernel that writes them.
struct PagedBatch {
  Tensor positions, sequences, lengths, tile_starts, page_table;
};

// What one block's attention needs in that pass.
struct PagedStep {
  const PagedBatch& batch;
  const KvPages& cache;
  // LongRoPE's, for sequences of more than `short_positions` tokens.
  Tensor long_frequencies;
  int short_positions = 0;
};

bool can_be_paged(const AttentionOptions& options);

// Adds the tokens of `qkv` to the cache, and returns what they attend to, as [tokens, width].
Tensor paged_attention(const Context& context, const Tensor& qkv, AttentionHeads heads,
                       const Rope& rope, const PagedStep& step,
                       const AttentionOptions& options = {});

}  // namespace octile
