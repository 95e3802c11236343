#include "octile/runtime/functional/paged_attention.h"

#include <algorithm>
#include <bit>

#include "octile/compiler/support/arithmetic.h"
#include "octile/compiler/support/error.h"
#include "octile/ops/attention/paged.h"

namespace octile {
namespace {

Tensor by_head(const Tensor& rows, int size) {
  return rows.strided({rows.extent(0), rows.extent(1) / size, size}, {rows.stride(0), size, 1});
}

// From 256 on, the tiles fill any GPU with no splits.
int tile_bucket(std::int64_t tiles) {
  return static_cast<int>(std::bit_ceil<std::uint64_t>(std::min<std::int64_t>(tiles, 256)));
}

}  // namespace

KvPages KvPages::zeros(const Context& context, DType element, AttentionHeads heads,
                       std::int64_t pages) {
  KvPages cache{context.zeros(element, {pages, 2 * heads.keys, ops::kPageTokens, heads.size})};
  if (is_fp8(element)) cache.scales = context.zeros(f32, {pages, 2 * heads.keys, ops::kPageTokens});
  return cache;
}

std::size_t KvPages::page_bytes(DType element, AttentionHeads heads) {
  const std::size_t row_bytes =
      round_up(heads.size * size_of(element), 16) + (is_fp8(element) ? size_of(f32) : 0);
  return row_bytes * 2 * heads.keys * ops::kPageTokens;
}

bool can_be_paged(const AttentionOptions& options) {
  return options.causal && !options.dropout && !options.mask && !options.score;
}

Tensor paged_attention(const Context& context, const Tensor& qkv, AttentionHeads heads,
                       const Rope& rope, const PagedStep& step, const AttentionOptions& options) {
  require(can_be_paged(options),
          "paged attention is causal, and takes no dropout, mask or score function");
  const auto& [batch, cache, long_frequencies, short_positions] = step;
  const std::int64_t tokens = qkv.extent(0);
  const ops::PagedShape shape{heads.queries, heads.size, heads.queries / heads.keys, qkv.element(),
                              is_fp8(cache.entries.element())};
  const Tensor queries =
      context.empty(qkv.element(), {heads.keys, tokens * shape.group, heads.size});
  Tensor y = context.empty(qkv.element(), {tokens, heads.query_columns()});
  const std::vector<Named> arguments = {{"qkv", by_head(qkv, heads.size)},
                                        {"frequencies", rope.frequencies},
                                        {"long_frequencies", long_frequencies},
                                        {"queries", queries},
                                        {"cache", cache.entries},
                                        {"scales", cache.scales},
                                        {"page_table", batch.page_table},
                                        {"sequences", batch.sequences},
                                        {"positions", batch.positions},
                                        {"lengths", batch.lengths},
                                        {"tile_starts", batch.tile_starts},
                                        {"y", by_head(y, heads.size)}};
  const int pairs = rope.frequencies ? static_cast<int>(rope.frequencies.size()) : 0;
  context.run(
      ops::PagedAppend{shape, pairs > 0, pairs, rope.scale, long_frequencies ? short_positions : 0},
      arguments);
  context.run(ops::PagedAttention{shape, tile_bucket(batch.tile_starts.size() - 1), options.window,
                                  options.scale, options.soft_cap},
              arguments);
  return y;
}

}  // namespace octile
