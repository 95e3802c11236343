// One query cannot fill the tensor cores, and a few heads cannot fill the GPU. So plain kernels
// split each head's keys among several programs, and then join their softmaxes.
#include "octile/ops/attention/decode.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <numeric>

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/support/error.h"
#include "octile/ops/attention/config.h"
#include "octile/ops/attention/score.h"
#include "octile/ops/attention/visibility.h"
#include "octile/ops/planning.h"
#include "octile/ops/rotary.h"

namespace octile::ops {
namespace {

using namespace ir;
using namespace attention;

struct KeySplit {
  int splits;
  int keys;  // that a program takes at a time
};

// A softmax over some of the keys, in units of log 2: the sum of their weighted values is
// `sums` * 2^`row_max`, and that of their weights is `row_sum` * 2^`row_max`.
struct PartialSoftmax {
  Value row_max, row_sum, sums;

  [[nodiscard]] PartialSoftmax with(const PartialSoftmax& other) const {
    const Value raised = maximum(row_max, other.row_max);
    const Value own = exp2(row_max - raised), theirs = exp2(other.row_max - raised);
    return {raised, row_sum * own + other.row_sum * theirs, sums * own + other.sums * theirs};
  }

  [[nodiscard]] PartialSoftmax with_rows_joined() const {
    const Value raised = max(row_max);
    const Value share = exp2(row_max - raised);
    return {raised, sum(row_sum * share), sum(sums * share, 0)};
  }
};

// Finite, so that two softmaxes with no keys join without a NaN.
constexpr float kEmptyMax = -1e30F;

// The new token's heads, each as a row of f32, rounded as a whole sequence's would be.
class NewToken {
 public:
  NewToken(Builder& k, const AttentionDecode& p, Value position)
      : qkv_(k.input("qkv", p.element, {p.heads + 2 * p.heads / p.group, p.head_size})),
        row_{1, p.head_size},
        pairs_(rope_pairs(p.head_size, p.rope_pairs, p.rope_scale)) {
    if (!p.rotary) return;
    rotation_.emplace(
        position,
        k.input("frequencies", f32, {pairs_}).load({k.column_indices(p.head_size) % pairs_}, row_),
        p.rope_scale);
  }

  [[nodiscard]] Value plain(Value head) const { return cast(f32, qkv_.load({head, 0}, row_)); }

  [[nodiscard]] Value rotated(Value head) const {
    if (!rotation_) return plain(head);
    const int rotated = 2 * pairs_;
    const Value columns = head.builder().column_indices(row_.columns);
    const Value partner = cast(f32, qkv_.load({head, (columns + pairs_) % rotated}, row_));
    Value result = rotation_->apply(plain(head), select(columns < pairs_, -partner, partner));
    if (rotated < row_.columns) result = select(columns < rotated, result, plain(head));
    return cast(f32, cast(qkv_.element(), result));
  }

 private:
  Global qkv_;
  Shape row_;
  int pairs_;
  std::optional<Rotation> rotation_;
};

// The new token's scores, as base-2 exponents, and which of them count.
class Scores {
 public:
  Scores(Builder& k, const AttentionDecode& p, Value head, Value position)
      : mask_(band_mask(p.window, 0) & callers_mask(k, p.mask)),
        score_mod_(score_mod_of(k, p.soft_cap, p.score, p.element)) {
    const Span tokens{k.constant(0), position + 1};
    site_ = {{k.constant(0), tokens, tokens}, head, position};
    limits_ = mask_.keys(site_.sequence, position);
    const double scale = p.scale != 0 ? p.scale : 1 / std::sqrt(p.head_size);
    query_scale_ = static_cast<float>(score_mod_ ? scale : scale * std::numbers::log2e);
  }

  [[nodiscard]] float query_scale() const { return query_scale_; }
  // The cached keys that may count.
  [[nodiscard]] Value begin() const {
    return limits_.begin ? maximum(*limits_.begin, 0) : site_.sequence.keys.first;
  }
  [[nodiscard]] Value end() const {
    return limits_.end ? minimum(*limits_.end, site_.query) : site_.query;
  }

  // Narrows `among` to the `keys` that the mask keeps.
  [[nodiscard]] Value kept(Value among, Value keys) const {
    return mask_.keeps ? among & mask_.keeps(at(keys)) : among;
  }
  [[nodiscard]] Value kept_own(Value among) const {
    if (limits_.begin) among = among & (*limits_.begin <= site_.query);
    if (limits_.end) among = among & (site_.query < *limits_.end);
    return kept(among, site_.query);
  }

  [[nodiscard]] Value exponents(Value products, Value keys) const {
    return score_mod_ ? score_mod_(products, at(keys)).value * std::numbers::log2e : products;
  }

 private:
  [[nodiscard]] Site at(Value keys) const {
    return {site_.sequence, site_.head, site_.query, keys};
  }

  Mask mask_;
  ScoreMod score_mod_;
  Site site_;
  Interval limits_;
  float query_scale_;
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
  // With no window or mask, the first block is known while the kernel before still runs.
  if (p.window == 0 && !p.mask) {
    for (const Value& column : {key_column, value_column})
      cache.prefetch({split * block.rows, column}, block);
  }
  const Value position = k.input("position", i32, {1}).load({0});
  const Scores scores(k, p, head, position);
  const Value begin = scores.begin() + split * block.rows, end = scores.end();
  const int stride = config.splits * block.rows;
  const auto is_seen_from = [&](Value first) {
    const Value tokens = first + k.row_indices(block.rows);
    return scores.kept(tokens < end, tokens);
  };
  const auto load_block = [&](Value first, Value column) {
    return cache.masked(is_seen_from(first)).load({first, column}, block);
  };
  // The first block is in flight during RoPE. The next GEMMs load their weights meanwhile, which
  // makes each trip to L2 slow.
  const Variable keys = k.variable(load_block(begin, key_column));
  const Variable values = k.variable(load_block(begin, value_column));

  const NewToken token(k, p, position);
  const Value value = token.plain(key_head + (p.heads + key_heads));
  const Value key = token.rotated(key_head + p.heads);
  const Value query = token.rotated(head) * scores.query_scale();

  // Each row of the block keeps a softmax of its own, so the loop needs no barrier. The very first
  // starts with the new token, which no program then has to read back from the cache.
  Value is_first = scores.kept_own(split + k.row_indices(block.rows) == 0);
  const Value own_score = scores.exponents(sum(query * key, 1), position);
  if (p.score) is_first = is_first & (own_score != kHidden);
  const Variable row_maxes = k.variable(select(is_first, own_score, kEmptyMax));
  const Variable row_sums = k.variable(select(is_first, 1.0F, 0.0F));
  const Variable weighted = k.variable(select(is_first, value, 0.0F));
  const auto so_far = [&] {
    return PartialSoftmax{row_maxes.get(), row_sums.get(), weighted.get()};
  };
  k.loop(begin, end, stride, [&](Value first) {
    const Value products = sum(cast(f32, keys.get()) * query, 1);
    const Value exponents =
        select(is_seen_from(first), scores.exponents(products, first + k.row_indices(block.rows)),
               kHidden);
    const PartialSoftmax next =
        so_far().with({exponents, k.constant(1.0F), cast(f32, values.get())});
    row_maxes.set(next.row_max);
    row_sums.set(next.row_sum);
    weighted.set(next.sums);
    k.when(first + stride < end, [&] {
      keys.set(load_block(first + stride, key_column));
      values.set(load_block(first + stride, value_column));
    });
  });

  const PartialSoftmax all = so_far().with_rows_joined();
  sums.store({split, head, 0}, all.sums);
  statistics.store({split, head, 0}, all.row_max);
  statistics.store({split, head, 1}, all.row_sum);
  // The result is a weighted mean of the splits' own, so the largest of those bounds its amax, and
  // no program of the join needs the other heads.
  if (p.own_scale) {
    const Value amax = max(abs(all.sums)) * reciprocal(all.row_sum);
    k.output("amaxes", f32, {config.splits * p.heads})
        .store({split * p.heads + head}, select(all.row_sum == 0, 0.0F, amax));
  }
  k.when((split | head % p.group) == 0, [&] {
    cache.store({position, key_column}, cast(p.element, key));
    cache.store({position, value_column}, cast(p.element, value));
  });
  return k.finish();
}

Kernel join_kernel(const AttentionDecode& p, int splits, int heads_at_once) {
  const Shape tile{heads_at_once, p.head_size}, per_head{heads_at_once, 1};
  Builder k("attention_decode_join", {.warps = token_warps(tile.size())});
  const Global sums = k.input("sums", f32, {splits, p.heads, p.head_size});
  const Global statistics = k.input("statistics", f32, {splits, p.heads, 2});
  const int alignment = std::gcd(p.head_size * size_of(p.output), kDefaultAlignment);
  const TokenOutput y(k.output("y", p.output, {p.heads, p.head_size}, alignment), p.own_scale);
  k.grid(p.heads / heads_at_once);

  const Value head = k.program_id(0) * heads_at_once;
  std::optional<Value> amaxes;
  if (const int count = splits * p.heads; p.own_scale)
    amaxes = k.input("amaxes", f32, {count}).load({0}, {1, count});
  std::vector<PartialSoftmax> parts;
  parts.reserve(splits);
  for (int split = 0; split < splits; ++split) {
    parts.push_back({statistics.load({split, head, 0}, per_head),
                     statistics.load({split, head, 1}, per_head),
                     sums.load({split, head, 0}, tile)});
  }
  const PartialSoftmax all = std::accumulate(parts.begin() + 1, parts.end(), parts.front(),
                                             std::mem_fn(&PartialSoftmax::with));
  const Value result = all.sums * reciprocal(all.row_sum);
  std::optional<Value> bound;
  if (amaxes) bound = max(*amaxes);
  // Only a caller's function can hide every key.
  y.store({head, 0}, p.mask || p.score ? select(all.row_sum == 0, 0.0F, result) : result, bound);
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
  Plan plan{{split_kernel(p, config), join_kernel(p, config.splits, target.is_cpu() ? p.heads : 1)},
            {workspace("sums", p.head_size), workspace("statistics", 2)}};
  if (p.own_scale)
    plan.workspaces.push_back(fixed_workspace("amaxes", f32, {config.splits * p.heads}));
  return plan;
}

}  // namespace

std::vector<Candidate> candidates(const AttentionDecode& problem, const Target& target) {
  require_floats(AttentionDecode::kName, problem.element);
  require_floats(AttentionDecode::kName, problem.output);
  attention::validate_heads(problem.heads, problem.group, problem.head_size);
  attention::validate_scores(problem.window, problem.scale, problem.soft_cap);
  rope_pairs(problem.head_size, problem.rope_pairs, problem.rope_scale);
  require(problem.heads >= 1, "attention: decoding needs a head or more, not {}", problem.heads);
  return {{"default", [=] { return decode_plan(problem, target); }}};
}

}  // namespace octile::ops
