// A program takes one head of a few tokens.
#include "octile/compiler/ir/functions.h"
#include "octile/ops/attention/paged.h"
#include "octile/ops/planning.h"
#include "octile/ops/rotary.h"

namespace octile::ops {
namespace {

using namespace ir;

// The new tokens' heads, each as a tile of f32.
class NewTokens {
 public:
  NewTokens(Builder& k, const PagedAppend& p, int rows)
      : qkv_(k.input("qkv", p.element, {dynamic, p.heads + 2 * p.key_heads(), p.head_size})),
        tile_{rows, p.head_size},
        pairs_(rope_pairs(p.head_size, p.rope_pairs, p.rope_scale)),
        tokens_(k.program_id(0) * rows + k.row_indices(rows)),
        positions_(per_token("positions")) {
    if (!p.rotary) return;
    const auto table = [&](const char* name) {
      return k.input(name, f32, {pairs_})
          .load({k.column_indices(p.head_size) % pairs_}, {1, p.head_size});
    };
    const Value frequencies = table("frequencies");
    rotation_.emplace(positions_,
                      p.short_positions == 0 ? frequencies
                                             : select(per_token("lengths") > p.short_positions,
                                                      table("long_frequencies"), frequencies),
                      p.rope_scale);
  }

  [[nodiscard]] Value count() const { return qkv_.extent(0); }
  [[nodiscard]] Value tokens() const { return tokens_; }
  [[nodiscard]] Value positions() const { return positions_; }
  [[nodiscard]] Value per_token(const char* name) const {
    return qkv_.builder()
        .input(name, i32, {dynamic}, size_of(i32))
        .load({tokens_}, tokens_.shape());
  }

  [[nodiscard]] Value plain(Value head, int first_column = 0) const {
    return cast(f32, qkv_.load({tokens_, broadcast(head, tokens_.shape()), first_column}, tile_));
  }

  [[nodiscard]] Value rotated(Value head) const {
    const Value x = plain(head);
    if (!rotation_) return x;
    const Value columns = head.builder().column_indices(tile_.columns);
    const Value across = select(columns < pairs_, -plain(head, pairs_), plain(head, -pairs_));
    return select(columns < 2 * pairs_, rotation_->apply(x, across), x);
  }

 private:
  Global qkv_;
  Shape tile_;
  int pairs_;
  Value tokens_, positions_;
  std::optional<Rotation> rotation_;
};

Kernel append_kernel(const PagedAppend& p, int rows) {
  const int key_heads = p.key_heads();
  Builder k("paged_append");
  const Global queries = k.output("queries", p.element, {key_heads, dynamic, p.head_size});
  const Global cache =
      k.output("cache", p.cache_element(), {dynamic, 2 * key_heads, kPageTokens, p.head_size});
  std::optional<Global> scales;
  if (p.fp8_cache) scales = k.output("scales", f32, {dynamic, 2 * key_heads, kPageTokens});
  const Global page_table = k.input("page_table", i32, {dynamic, dynamic}, size_of(i32));
  const NewTokens added(k, p, rows);
  k.grid(ceil_div(added.count(), rows), p.heads + 2 * key_heads);

  const Value head = k.program_id(1), sequences = added.per_token("sequences");
  const auto store_queries = [&] {
    queries.store({head / p.group, added.tokens() * p.group + head % p.group, 0},
                  cast(p.element, added.rotated(head)));
  };
  const auto store_in_cache = [&](Value x) {
    const Value is_real = (added.tokens() < added.count()) & (added.positions() >= 0);
    const Value page = page_table.load({sequences, added.positions() / kPageTokens}, {rows, 1});
    const Value place = added.positions() % kPageTokens;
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
  k.when(head < p.heads, store_queries, [&] {
    k.when(
        head < p.heads + key_heads, [&] { store_in_cache(added.rotated(head)); },
        [&] { store_in_cache(added.plain(head)); });
  });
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
