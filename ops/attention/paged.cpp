// A work tile is a tile of queries, one key head, and one split of the keys that they see. Its rows
// are the tokens' heads of one group, so even one token's products run on the tensor cores. They
// take a fraction of the time that a page takes to arrive, so nothing overlaps but the copies.
#include "octile/ops/attention/paged.h"

#include <fmt/core.h>

#include <algorithm>
#include <numbers>

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/schedule/pipeline.h"
#include "octile/compiler/support/error.h"
#include "octile/ops/attention/config.h"
#include "octile/ops/attention/online_softmax.h"
#include "octile/ops/attention/score.h"
#include "octile/ops/attention/visibility.h"
#include "octile/ops/planning.h"
#include "octile/ops/tensor_layout.h"

namespace octile::ops {
namespace {

using namespace ir;
using namespace attention;
using namespace schedule;

struct PagedConfig {
  int rows = kQueryTileRows;  // of a tile of queries, that one program takes
  int keys = kPageTokens;     // in a step
  int stages = 1;
  int occupancy = 1;  // programs on a multiprocessor
  int splits = 1;

  [[nodiscard]] std::string name() const {
    return fmt::format("{}x{}-stages{}-splits{}", rows, keys, stages, splits);
  }
};

AttentionShape as_dense(const PagedAttention& p) {
  return {.head_size = p.head_size, .scale = p.scale};
}

struct PagedTile {
  Value sequence;
  Value position;  // of the first token
  Value first_key, steps;
};

// The pages of one key head, a block of keys and values at a time, in the queries' type.
class CacheReader {
 public:
  struct Block {
    SharedTile keys, values;
    std::optional<Value> key_scales, value_scales;  // a row of each
  };

  CacheReader(Builder& k, const PagedAttention& p, const PagedConfig& config, const Target& target,
              Pipeline<PagedTile>& pipeline, Value key_head)
      : k_(k),
        needs_fence_(target.has(Feature::wgmma)),
        tile_{config.keys, tile_width(as_dense(p))},
        heads_{key_head, key_head + p.key_heads()},
        page_table_(k.input("page_table", i32, {dynamic, dynamic}, size_of(i32)).invariant()) {
    const Global cache =
        k.input("cache", p.cache_element(), {dynamic, 2 * p.key_heads(), kPageTokens, p.head_size});
    constexpr int kPrefetchedSteps = 2;  // while PagedAppend runs
    const auto source = [&](Value head) {
      const auto origin = [this, head](const PagedTile& tile, Value step) {
        Index at = place_of(tile, step, head);
        at.emplace_back(0);
        return at;
      };
      return Pipeline<PagedTile>::Source{
          .tensor = cache, .tile = tile_, .origin = origin, .prefetch_distance = kPrefetchedSteps};
    };
    stream_ = &pipeline.stream("pages", Cadence::every_step, config.stages,
                               {source(heads_[0]), source(heads_[1])});
    if (!p.fp8_cache) return;
    scales_ = k.input("scales", f32, {dynamic, 2 * p.key_heads(), kPageTokens});
    widened_ = k.shared("widened", {p.element, tile_}, 2);
  }

  [[nodiscard]] Block acquire(const PagedTile& tile, Value step) const {
    if (!scales_) {
      const auto [keys, values] = unpack<2>(stream_->acquire());
      return {keys, values};
    }
    const auto scales_of = [&](Value head) {
      return scales_->load(place_of(tile, step, head), {1, tile_.rows});
    };
    const Block block{(*widened_)[0], (*widened_)[1], scales_of(heads_[0]), scales_of(heads_[1])};
    const auto [keys, values] = unpack<2>(stream_->acquire());
    k_.sync();
    widen(keys, block.keys);
    widen(values, block.values);
    stream_->release();
    if (needs_fence_) k_.fence_async();
    k_.sync();
    return block;
  }

  void release() const {
    if (!scales_) stream_->release();
  }

 private:
  [[nodiscard]] Index place_of(const PagedTile& tile, Value step, Value head) const {
    const Value key = tile.first_key + step * tile_.rows;
    return {page_table_.load({tile.sequence, key / kPageTokens}), head, key % kPageTokens};
  }

  // Exact. A few rows at a time, since the accumulator has most of the registers.
  void widen(const SharedTile& from, const SharedTile& to) const {
    constexpr int kRows = 16;
    for (int row = 0; row < tile_.rows; row += kRows)
      to.rows(row, kRows).store(cast(to.element(), cast(f32, from.rows(row, kRows).load())));
  }

  Builder& k_;
  bool needs_fence_;
  Shape tile_;
  std::array<Value, 2> heads_;  // of the keys, and of the values
  Global page_table_;
  Stream* stream_;
  std::optional<Global> scales_;
  std::optional<Shared> widened_;
};

Global declare_partial(Builder& k, const PagedAttention& p, int splits, const char* name,
                       int columns, bool is_output) {
  const Builder::Extents extents = {dynamic, p.heads, splits, columns};
  return is_output ? k.output(name, f32, extents) : k.input(name, f32, extents);
}

Kernel attention_kernel(const PagedAttention& p, const PagedConfig& config, const Target& target) {
  const int width = tile_width(as_dense(p)), parts = kQueryTileRows / config.rows;
  Builder k("paged_attention", {.warps = config.rows * kConsumerWarps / kConsumerRows,
                                .occupancy = config.occupancy > 1 ? config.occupancy : 0});
  const auto integers = [&](const char* name) {
    return k.input(name, i32, {dynamic}, size_of(i32)).invariant();
  };
  const Global tile_starts = integers("tile_starts"), sequences = integers("sequences");
  const Global positions = integers("positions");
  const Global q = k.input("queries", p.element, {p.key_heads(), dynamic, p.head_size});
  const bool is_split = config.splits > 1;
  const Global y = is_split ? declare_partial(k, p, config.splits, "partial_y", p.head_size, true)
                            : k.output("y", p.element, {dynamic, p.heads, p.head_size});
  std::optional<Global> lse;
  if (is_split) lse = declare_partial(k, p, config.splits, "partial_lse", 1, true);
  const Mask mask = band_mask(p.window, 1);
  const ScoreMod score_mod = score_mod_of(k, p.soft_cap, {}, p.element);
  k.grid((tile_starts.extent(0) - 1) * parts, p.key_heads(), config.splits);

  const Value index = k.program_id(0) / parts, top = k.program_id(0) % parts * config.rows;
  const Value key_head = k.program_id(1), split = k.program_id(2);
  const Value first_token = tile_starts.load({index});
  const Value tokens = tile_starts.load({index + 1}) - first_token;
  // Ahead of the pipeline, since this need not wait for the kernel before.
  PagedTile own = [&] {
    const Value position = positions.load({first_token});
    const Value begin =
        maximum(mask.keys({}, position).begin.value_or(k.constant(0)), 0) / config.keys;
    const Value end = ceil_div(position + tokens, config.keys);
    // A split that is left with no block takes one past the end, which the mask hides.
    const Value share = ceil_div(end - begin, config.splits), first = begin + split * share;
    return PagedTile{sequences.load({first_token}), position, first * config.keys,
                     maximum(minimum(share, end - first), 1)};
  }();

  Pipeline<PagedTile> pipeline(k, target, {});
  const auto query_origin = [&](const PagedTile&, Value) {
    return Index{key_head, first_token * p.group + top, 0};
  };
  Stream& queries = pipeline.stream("queries", Cadence::once_before, 1,
                                    {{q, {config.rows, width}, query_origin}});
  const CacheReader reader(k, p, config, target, pipeline, key_head);

  const auto attend = [&](const PagedTile& tile) {
    const Value rows = top + k.row_indices(config.rows), offsets = rows / p.group;
    const Interval seen = mask.keys({}, tile.position + offsets);
    const float to_exponent =
        score_mod ? std::numbers::log2e_v<float> : exponent_scale(as_dense(p));
    const OnlineSoftmax softmax(k, config.rows, k.constant(to_exponent), 0);
    const Variable out = k.variable(k.full({f32, {config.rows, width}}, 0));
    const SharedTile query = queries.acquire()[0];

    k.loop(0, tile.steps, 1, [&](Value step) {
      const CacheReader::Block block = reader.acquire(tile, step);
      const Variable products = k.undefined_variable({f32, {config.rows, config.keys}});
      k.mma(products, query, block.keys.transposed(), false);
      k.mma_wait(0);
      const auto scaled = [](Value x, const std::optional<Value>& by) { return by ? x * *by : x; };
      const auto capped = [&](Value x) {
        return score_mod ? score_mod(x * softmax_scale(as_dense(p)), {}).value : x;
      };
      const Value first = tile.first_key + step * config.keys;
      const Value keys = k.column_indices(config.keys);
      Value is_seen = keys < *seen.end - first;
      if (seen.begin) is_seen = is_seen & (keys >= *seen.begin - first);
      const auto [weights, correction] = softmax.absorb(
          select(is_seen, capped(scaled(products.get(), block.key_scales)), kHidden));
      out.set(out * correction);
      k.mma(out, cast(p.element, scaled(weights, block.value_scales)), block.values, true);
      k.mma_wait(0);
      reader.release();
    });
    queries.release();

    const Value is_real = offsets < tokens;
    Index at = {first_token + offsets, key_head * p.group + rows % p.group};
    if (is_split) at.emplace_back(broadcast(split, rows.shape()));
    at.emplace_back(0);
    y.masked(is_real).store(at, cast(y.element(), out * softmax.normaliser()));
    if (lse) lse->masked(is_real).store(at, softmax.lse(OnlineSoftmax::kEmptyMax));
  };
  pipeline.run(
      select(top < tokens * p.group, 1, 0), [&](Value) { return own; },
      [&](Value, const auto& each_tile) { each_tile(attend); });
  return k.finish();
}

// Weighs each split's result by its share of the softmax.
Kernel join_kernel(const PagedAttention& p, int splits) {
  Builder k("paged_attention_join");
  const Global partial_y = declare_partial(k, p, splits, "partial_y", p.head_size, false);
  const Global partial_lse = declare_partial(k, p, splits, "partial_lse", 1, false);
  const Global y = k.output("y", p.element, {dynamic, p.heads, p.head_size});
  k.grid(y.extent(0), p.heads);

  const Value token = k.program_id(0), head = k.program_id(1);
  const Value lse = partial_lse.load({token, head, 0, 0}, {splits, 1});
  const Value parts = partial_y.load({token, head, 0, 0}, {splits, p.head_size});
  const Value shares = exp2(lse - max(lse));
  y.store({token, head, 0}, cast(p.element, sum(parts * shares, 0) / sum(shares)));
  return k.finish();
}

Plan build(const PagedAttention& p, const PagedConfig& config, const Target& target) {
  Plan plan = plan_of(attention_kernel(p, config, target));
  if (config.splits == 1) return plan;
  plan.kernels.push_back(join_kernel(p, config.splits));
  const auto partial = [&](const char* name, int columns) {
    const auto extents = [=](std::span<const Argument> arguments) {
      return Extents{tensor_argument(arguments, "y").extents[0], p.heads, config.splits, columns};
    };
    return Workspace{name, f32, extents};
  };
  plan.workspaces = {partial("partial_y", p.head_size), partial("partial_lse", 1)};
  return plan;
}

std::vector<PagedConfig> configs_for(const PagedAttention& p, const Target& target) {
  constexpr int kMostStages = 4, kMostSplits = 32, kSpareBytes = 3072;
  if (target.is_cpu()) return {{.rows = 16}};
  const int width = tile_width(as_dense(p));
  const bool is_widest = width == kLargestHead;
  // In f32 there are no splits, since their number follows the batch and changes the last bits.
  if (p.element == f32 || !target.has_async_copy())
    return {{.rows = is_widest ? 16 : kQueryTileRows, .keys = 16}};

  const int keys = is_widest && !target.has(Feature::wgmma) ? 16 : kPageTokens;
  const int row_bytes = width * size_of(p.element);
  const int fixed_bytes = (kQueryTileRows + (p.fp8_cache ? 2 * keys : 0)) * row_bytes + kSpareBytes;
  const int stage_bytes = 2 * keys * width * size_of(p.cache_element());
  std::vector<PagedConfig> configs;
  for (const int occupancy : {2, 1}) {
    const int splits = occupancy * target.multiprocessors / p.key_heads() / std::max(p.tiles, 1);
    // A narrow result passes through shared memory, so that its store is coalesced.
    const int result_bytes = splits > 1 ? 0 : kQueryTileRows * row_bytes;
    const int stages = (target.shared_bytes / occupancy - fixed_bytes - result_bytes) / stage_bytes;
    if (occupancy > 1 && (stages < 2 || is_widest)) continue;
    const PagedConfig config{.keys = keys,
                             .stages = std::clamp(stages, 1, kMostStages),
                             .occupancy = occupancy,
                             .splits = std::clamp(splits, 1, kMostSplits)};
    if (configs.empty() || configs.back().name() != config.name()) configs.push_back(config);
  }
  return configs;
}

}  // namespace

void PagedShape::validate(const Target& target) const {
  validate_heads(heads, group, head_size);
  require(heads >= 1 && group <= kQueryTileRows,
          "paged attention needs a head or more, in groups of up to {}, not {} in groups of {}",
          kQueryTileRows, heads, group);
  require(is_float(element) && !is_fp8(element), "attention takes bf16, f16 or f32, not {}",
          name_of(element));
  require(!fp8_cache || target.has_fp8(),
          "an FP8 KV cache needs a GPU that has FP8, and {} has none", target.name());
}

std::vector<Candidate> candidates(const PagedAttention& problem, const Target& device) {
  problem.validate(device);
  validate_scores(problem.window, problem.scale, problem.soft_cap);
  const Target target = schedule_target(device, problem.element);
  std::vector<Candidate> offered;
  for (const PagedConfig& config : configs_for(problem, target))
    offered.push_back({config.name(), [=] { return build(problem, config, target); }});
  return offered;
}

Example<PagedAttention> example(const PagedAttention& p) {
  constexpr int kPagesEach = 16;
  const auto sizes = [p](const Parameter& tensor) -> Extents {
    if (tensor.name == "tile_starts") return {p.tiles + 1};
    if (tensor.name == "queries") return {0, std::int64_t{p.tiles} * p.group};
    const bool has_pages = tensor.name == "cache" || tensor.name == "scales";
    return {std::int64_t{p.tiles} * (has_pages ? kPagesEach : 1), kPagesEach};
  };
  return {p, sizes};
}

// The tiles are equal, and each ends a sequence that fills its row of the page table.
ExampleData example_data(const PagedAttention&, std::string_view name, const TensorLookup& tensor) {
  const std::int64_t tokens = tensor("positions").extents[0];
  const std::int64_t tiles = std::max<std::int64_t>(tensor("tile_starts").extents[0] - 1, 1);
  const std::int64_t per_tile = std::max<std::int64_t>(ceil_div(tokens, tiles), 1);
  const TensorView& table = tensor("page_table");
  const auto each = [&](const auto& value_at) {
    std::vector<std::int32_t> values(element_count(tensor(name)));
    for (std::int64_t i = 0; i < std::ssize(values); ++i) values[i] = value_at(i);
    return ExampleData{values};
  };
  if (name == "tile_starts") return each([&](auto i) { return std::min(i * per_tile, tokens); });
  if (name == "sequences") return each([&](auto i) { return i / per_tile % table.extents[0]; });
  if (name == "page_table") return each([&](auto i) { return i % tensor("cache").extents[0]; });
  if (name != "positions") return {};
  return each([&](auto i) { return table.extents[1] * kPageTokens - per_tile + i % per_tile; });
}

}  // namespace octile::ops
