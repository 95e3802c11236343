// A program takes one head of a few tokens.
#include "octile/compiler/ir/functions.h"
#include "octile/ops/attention/paged.h"
#include "octile/ops/planning.h"
#include "octile/ops/rotary.h"

namespace octile::ops {
namespace {

using namespace ir;

Value per_token(const char* name, Value tokens) {
  const Global values = tokens.builder().input(name, i32, {dynamic}, size_of(i32));
  return values.invariant().load({tokens}, tokens.shape());
}

// One head of each token, as f32. RoPE leaves the values' heads alone.
Value load_head(const PagedAppend& p, const Global& qkv, Value tokens, Value positions,
                Value head) {
  Builder& k = qkv.builder();
  const auto from = [&](int first_column) {
    return cast(f32, qkv.load({tokens, broadcast(head, tokens.shape()), first_column},
                              {tokens.shape().rows, p.head_size}));
  };
  const Value x = from(0);
  if (!p.rotary) return x;

  const int pairs = rope_pairs(p.head_size, p.rope_pairs, p.rope_scale);
  const Value columns = k.column_indices(p.head_size);
  const Value across = select(columns < pairs, -from(pairs), from(-pairs));
  const auto table = [&](const char* name) {
    return k.input(name, f32, {pairs}).load({columns % pairs}, columns.shape());
  };
  Value frequencies = table("frequencies");
  if (p.short_positions != 0) {
    frequencies = select(per_token("lengths", tokens) > p.short_positions,
                         table("long_frequencies"), frequencies);
  }
  const Value is_rotated = (columns < 2 * pairs) & (head < p.heads + p.key_heads());
  return select(is_rotated, Rotation(positions, frequencies, p.rope_scale).apply(x, across), x);
}

Kernel append_kernel(const PagedAppend& p, int rows) {
  const int key_heads = p.key_heads();
  Builder k("paged_append");
  const Global queries = k.output("queries", p.element, {key_heads, dynamic, p.head_size});
  const Global cache =
      k.output("cache", p.cache_element(), {dynamic, 2 * key_heads, kPageTokens, p.head_size});
  std::optional<Global> scales;
  if (p.fp8_cache) scales = k.output("scales", f32, {dynamic, 2 * key_heads, kPageTokens});
  const Global page_table = k.input("page_table", i32, {dynamic, dynamic}, size_of(i32));
  const Global qkv = k.input("qkv", p.element, {dynamic, p.heads + 2 * key_heads, p.head_size});
  k.grid(ceil_div(qkv.extent(0), rows), p.heads + 2 * key_heads);

  // The places come first, since finding them need not wait for the kernel before.
  const Value head = k.program_id(1), tokens = k.program_id(0) * rows + k.row_indices(rows);
  const Value positions = per_token("positions", tokens);
  const Value page = page_table.invariant().load(
      {per_token("sequences", tokens), positions / kPageTokens}, {rows, 1});
  const Value x = load_head(p, qkv, tokens, positions, head);

  const auto store_queries = [&] {
    queries.store({head / p.group, tokens * p.group + head % p.group, 0}, cast(p.element, x));
  };
  const auto store_in_cache = [&] {
    const Value is_real = (tokens < qkv.extent(0)) & (positions >= 0);
    const Value place = positions % kPageTokens;
    Value scale = k.constant(1.0F);
    if (scales) {
      constexpr float kLargest = 448, kSmallestAmax = 0x1p-64F;
      const Value amax = maximum(max(abs(x), 1), kSmallestAmax);
      scales->masked(is_real).store({page, broadcast(head - p.heads, {rows, 1}), place},
                                    amax / kLargest);
      scale = kLargest / amax;
    }
    cache.masked(is_real).store({page, head - p.heads, place, 0},
                                cast(p.cache_element(), x * scale));
  };
  k.when(head < p.heads, store_queries, store_in_cache);
  return k.finish();
}

}  // namespace

std::vector<Candidate> candidates(const PagedAppend& problem, const Target& target) {
  problem.validate(target);
  rope_pairs(problem.head_size, problem.rope_pairs, problem.rope_scale);
  const int rows = target.is_cpu() ? 32 : 8;
  return {{"default", [=] { return plan_of(append_kernel(problem, rows)); }}};
}

}  // namespace octile::ops
