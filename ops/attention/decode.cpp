// One query cannot fill the tensor cores, and a few heads cannot fill the GPU. So plain kernels
// split each head's keys among several programs, and then join their softmaxes.
#include "octile/ops/attention/decode.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/support/error.h"
#include "octile/ops/attention/config.h"
#include "octile/ops/planning.h"
#include "octile/ops/rotary.h"

namespace octile::ops {
namespace {

using namespace ir;

struct KeySplit {
  int splits;
  int keys;  // that a program takes at a time
};

// A softmax over some of the keys, in units of log 2: the sum of their weighted values is
// `sums` * 2^`peak`, and that of their weights is `total` * 2^`peak`.
struct PartialSoftmax {
  Value peak, total, sums;

  [[nodiscard]] PartialSoftmax with(const PartialSoftmax& other) const {
    const Value raised = maximum(peak, other.peak);
    const Value own = exp2(peak - raised), theirs = exp2(other.peak - raised);
    return {raised, total * own + other.total * theirs, sums * own + other.sums * theirs};
  }

  [[nodiscard]] PartialSoftmax with_rows_joined() const {
    const Value raised = max(peak);
    const Value share = exp2(peak - raised);
    return {raised, sum(total * share), sum(sums * share, 0)};
  }
};

// Finite, so that two softmaxes with no keys join without a NaN.
constexpr float kEmptyPeak = -1e30F;

// The new token's heads, each as a row of f32, rounded as a whole sequence's would be.
class NewToken {
 public:
  NewToken(Builder& k, const AttentionDecode& p, Value position)
      : qkv_(k.input("qkv", p.element, {p.heads + 2 * p.heads / p.group, p.head_size})),
        row_{1, p.head_size} {
    if (!p.rotary) return;
    const int half = p.head_size / 2;
    rotation_.emplace(
        position,
        k.input("frequencies", f32, {half}).load({k.column_indices(p.head_size) % half}, row_));
  }

  [[nodiscard]] Value plain(Value head) const { return cast(f32, qkv_.load({head, 0}, row_)); }

  [[nodiscard]] Value turned(Value head) const {
    if (!rotation_) return plain(head);
    const int half = row_.columns / 2;
    const Value columns = head.builder().column_indices(row_.columns);
    const Value partner = cast(f32, qkv_.load({head, (columns + half) % row_.columns}, row_));
    const Value result = rotation_->apply(plain(head), select(columns < half, -partner, partner));
    return cast(f32, cast(qkv_.element(), result));
  }

 private:
  Global qkv_;
  Shape row_;
  std::optional<Rotation> rotation_;
};

Kernel split_kernel(const AttentionDecode& p, KeySplit config) {
  const int key_heads = p.heads / p.group;
  const Shape block{config.keys, p.head_size};
  Builder k("attention_decode", {.warps = 8});
  const Global cache = k.inout("cache", p.element, {dynamic, 2 * key_heads * p.head_size});
  const Global sums = k.output("sums", f32, {config.splits, p.heads, p.head_size});
  const Global statistics = k.output("statistics", f32, {config.splits, p.heads, 2});
  k.grid(p.heads, config.splits);

  const Value head = k.program_id(0), split = k.program_id(1);
  const Value key_head = head / p.group;
  const Value key_column = key_head * p.head_size;
  const Value value_column = key_column + key_heads * p.head_size;
  const Value position = k.input("position", i32, {1}).load({0});
  const NewToken token(k, p, position);
  const Value value = token.plain(key_head + (p.heads + key_heads));
  const Value key = token.turned(key_head + p.heads);
  const Value query =
      token.turned(head) * static_cast<float>(std::numbers::log2e / std::sqrt(p.head_size));

  // Each row of the block keeps a softmax of its own, so the loop needs no barrier. The very first
  // starts with the new token, which no program then has to read back from the cache.
  const Value is_first = split + k.row_indices(block.rows) == 0;
  const Variable peaks = k.variable(select(is_first, sum(query * key, 1), kEmptyPeak));
  const Variable totals = k.variable(select(is_first, 1.0F, 0.0F));
  const Variable weighted = k.variable(select(is_first, value, 0.0F));
  const auto so_far = [&] { return PartialSoftmax{peaks.get(), totals.get(), weighted.get()}; };
  k.loop(split * block.rows, position, config.splits * block.rows, [&](Value first) {
    const Value is_cached = first + k.row_indices(block.rows) < position;
    const Value keys = cache.masked(is_cached).load({first, key_column}, block);
    const Value values = cache.masked(is_cached).load({first, value_column}, block);
    const Value scores =
        select(is_cached, sum(cast(f32, keys) * query, 1), -std::numeric_limits<float>::infinity());
    const PartialSoftmax next = so_far().with({scores, k.constant(1.0F), cast(f32, values)});
    peaks.set(next.peak);
    totals.set(next.total);
    weighted.set(next.sums);
  });

  const PartialSoftmax all = so_far().with_rows_joined();
  sums.store({split, head, 0}, all.sums);
  statistics.store({split, head, 0}, all.peak);
  statistics.store({split, head, 1}, all.total);
  k.when((split | head % p.group) == 0, [&] {
    cache.store({position, key_column}, cast(p.element, key));
    cache.store({position, value_column}, cast(p.element, value));
  });
  return k.finish();
}

Kernel join_kernel(const AttentionDecode& p, int splits, int heads_at_once) {
  const Shape tile{heads_at_once, p.head_size}, per_head{heads_at_once, 1};
  Builder k("attention_decode_join", {.warps = token_warps(tile.size() * splits)});
  const Global sums = k.input("sums", f32, {splits, p.heads, p.head_size});
  const Global statistics = k.input("statistics", f32, {splits, p.heads, 2});
  const int alignment = std::gcd(p.head_size * size_of(p.output), kDefaultAlignment);
  const TokenOutput y(k.output("y", p.output, {p.heads, p.head_size}, alignment), p.own_scale);
  k.grid(p.heads / heads_at_once);

  const Value head = k.program_id(0) * heads_at_once;
  std::vector<PartialSoftmax> parts;
  parts.reserve(splits);
  for (int split = 0; split < splits; ++split) {
    parts.push_back({statistics.load({split, head, 0}, per_head),
                     statistics.load({split, head, 1}, per_head),
                     sums.load({split, head, 0}, tile)});
  }
  const PartialSoftmax all = std::accumulate(parts.begin() + 1, parts.end(), parts.front(),
                                             std::mem_fn(&PartialSoftmax::with));
  y.store({head, 0}, all.sums * reciprocal(all.total));
  return k.finish();
}

Plan decode_plan(const AttentionDecode& p, const Target& target) {
  constexpr int kBlockElements = 8192, kMostKeys = 128, kMostSplits = 8;
  const int padded_size = static_cast<int>(std::bit_ceil<unsigned>(p.head_size));
  const KeySplit config{
      target.is_cpu() ? 1 : std::clamp(target.multiprocessors / p.heads, 1, kMostSplits),
      std::min(kBlockElements / padded_size, kMostKeys)};
  const auto workspace = [&](const char* name, int columns) {
    return fixed_workspace(name, f32, {config.splits, p.heads, columns});
  };
  return {{split_kernel(p, config),
           join_kernel(p, config.splits, p.own_scale || target.is_cpu() ? p.heads : 1)},
          {workspace("sums", p.head_size), workspace("statistics", 2)}};
}

}  // namespace

std::vector<Candidate> candidates(const AttentionDecode& problem, const Target& target) {
  require_floats(AttentionDecode::kName, problem.element);
  require_floats(AttentionDecode::kName, problem.output);
  attention::validate_heads(problem.heads, problem.group, problem.head_size);
  require(problem.heads >= 1, "attention: decoding needs a head or more, not {}", problem.heads);
  return {{"default", [=] { return decode_plan(problem, target); }}};
}

}  // namespace octile::ops
