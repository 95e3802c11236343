// The ops that make a permutation.
#include <algorithm>
#include <bit>

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/support/error.h"
#include "octile/ops/permutation/permutation.h"
#include "octile/ops/planning.h"

namespace octile::ops {
namespace {

using namespace ir;

constexpr int kMostGroups = 4096;
constexpr int kMostAlignment = 1 << 16;

void validate_groups(std::string_view what, int groups, int alignment) {
  require(groups >= 1 && groups <= kMostGroups, "a permutation takes 1 to {} {}, not {}",
          kMostGroups, what, groups);
  require(alignment >= 1 && alignment <= kMostAlignment,
          "a permutation's alignment is from 1 to {} rows, not {}", kMostAlignment, alignment);
}

// The height of a tile that has a column for each group. An index of one row would be an origin.
int block_height(int groups) {
  return std::clamp<int>(std::bit_floor(static_cast<unsigned>(2048 / groups)), 2, 64);
}

Global declare_status(Builder& k) { return k.inout("status", i32, {kPermutationStatusSize}); }

// `entries` numbers the tokens or chunks of which `is_bad` speaks.
void report_bad(const Global& status, Value is_bad, Value entries) {
  const Value last = max(select(is_bad, entries + 1, 0));
  status.masked(last > 0).atomic(Combiner::max, {int{kBadEntry}}, last);
}

Value sums_before(Value terms, int axis) { return cumulative_sum(terms, axis) - terms; }

// Places groups of `counts` rows one after another, and returns where each starts.
Value lay_out_groups(Builder& k, const Global& status, Value counts, int alignment) {
  const int groups = counts.shape().columns;
  const Value size = k.inout("sources", i32, {dynamic}).extent(0);
  const Value padded = ceil_div(counts, alignment) * alignment;
  const Value ends = cumulative_sum(padded, 1);
  k.output("counts", i32, {groups}).store({0}, counts);
  k.output("group_ends", i32, {groups}).store({0}, minimum(ends, size - size % alignment));
  status.store({int{kRowsNeeded}}, sum(padded));
  return ends - padded;
}

// One program's share of the tokens.
class TokenBlock {
 public:
  TokenBlock(Builder& k, const Route& p)
      : k_(k),
        p_(p),
        height_(block_height(std::max(p.experts, p.choices))),
        routing_(k.input("routing", p.map, {dynamic, p.choices}, size_of(p.map))),
        first_(k.program_id(0) * height_) {
    k.grid(maximum(ceil_div(routing_.extent(0), height_), 1));
  }

  [[nodiscard]] Value first() const { return first_; }
  [[nodiscard]] Value tokens() const { return first_ + k_.row_indices(height_); }
  [[nodiscard]] Value entries() const { return routing_.load({first_, 0}, {height_, p_.choices}); }

  // Visits a 0-or-1 tile of tokens by experts for each choice, or a mask's one tile for them all.
  void for_each_choice(const std::function<void(Value choice, Value hits)>& visit) const {
    const Value experts = k_.column_indices(p_.experts);
    if (p_.by_mask) return visit(experts, cast(i32, cast(boolean, entries())));
    const Value exists = tokens() < routing_.extent(0);
    k_.loop(0, p_.choices, 1, [&](Value choice) {
      visit(choice, cast(i32, exists & (routing_.load({first_, choice}, {height_, 1}) == experts)));
    });
  }

  // How often each token chooses each expert.
  [[nodiscard]] Value hits() const {
    const Variable total = k_.variable(k_.full({i32, {height_, p_.experts}}, 0));
    for_each_choice([&](Value, Value hits) { total.set(total + hits); });
    return total.get();
  }

 private:
  Builder& k_;
  const Route& p_;
  int height_;
  Global routing_;
  Value first_;
};

// Counts each block's tokens for each expert, and empties the permutation.
Kernel count_kernel(const Route& p) {
  constexpr int kRun = 1024;
  Builder k("route_count");
  const TokenBlock block(k, p);
  k.output("blocks", i32, {dynamic, p.experts}).store({k.program_id(0), 0}, sum(block.hits(), 0));

  const Value entries = block.entries();
  if (!p.by_mask) {
    report_bad(declare_status(k), (entries < -1) | (entries >= p.experts), block.tokens());
  }
  k.output("rows", i32, {dynamic, p.choices})
      .store({block.first(), 0}, k.full({i32, entries.shape()}, -1));
  const Global sources = k.output("sources", i32, {dynamic});
  k.loop(k.program_id(0), ceil_div(sources.extent(0), kRun), k.program_count(0),
         [&](Value run) { sources.store({run * kRun}, k.full({i32, {1, kRun}}, -1)); });
  return k.finish();
}

// Turns each block's counts into those of the blocks before it, and lays out the groups.
Kernel scan_kernel(const Route& p) {
  const Shape tile{2 * block_height(p.experts), p.experts};
  Builder k("route_scan", {.warps = 8});
  const Global blocks = k.inout("blocks", i32, {dynamic, p.experts});
  const Variable counts = k.variable(k.full({i32, {1, p.experts}}, 0));
  k.loop(0, blocks.extent(0), tile.rows, [&](Value first) {
    const Value some = blocks.load({first, 0}, tile);
    blocks.store({first, 0}, counts + sums_before(some, 0));
    counts.set(counts + sum(some, 0));
  });
  const Value starts = lay_out_groups(k, declare_status(k), counts.get(), p.alignment);
  k.output("starts", i32, {p.experts}).store({0}, starts);
  return k.finish();
}

Kernel assign_kernel(const Route& p) {
  Builder k("route_assign");
  const TokenBlock block(k, p);
  const Global rows = k.inout("rows", i32, {dynamic, p.choices});
  const Global sources = k.inout("sources", i32, {dynamic});
  const Shape line{1, p.experts};
  const Value first_rows =
      k.input("starts", i32, {p.experts}).load({0}, line) +
      k.input("blocks", i32, {dynamic, p.experts}).load({k.program_id(0), 0}, line);

  const Value tokens = block.tokens();
  const Value room = sources.extent(0) - sources.extent(0) % p.alignment;
  const Variable next = k.variable(first_rows + sums_before(block.hits(), 0));
  const Variable listed = k.variable(k.full({i32, tokens.shape()}, 0));
  block.for_each_choice([&](Value choice, Value hits) {
    Value row = select((hits != 0) & (next < room), next, -1);
    if (!p.by_mask) row = max(row, 1);
    const Value kept = cast(i32, row >= 0);
    rows.masked(row >= 0).store({tokens, listed + sums_before(kept, 1)}, row);
    sources.store({row}, tokens * p.choices + choice);
    listed.set(listed + sum(kept, 1));
    next.set(next + hits);
  });
  return k.finish();
}

// The rows of the workspace "chunks", which has a column for each group.
enum ChunkRow : std::uint8_t { kFrom, kTo, kCount, kUnsortedFrom, kClaimant, kChunkRows };

Kernel chunk_layout_kernel(const SortChunks& p) {
  Builder k("chunk_layout");
  const Shape line{1, p.chunks};
  const Global sizes = k.input("sizes", i32, {p.chunks}, size_of(i32));
  const Global chunks = k.inout("chunks", i32, {kChunkRows, p.chunks});
  const Global status = declare_status(k);
  const Value tokens = k.inout("rows", i32, {dynamic, 1}).extent(0);
  const Value groups = k.column_indices(p.chunks);
  const Value order =
      p.reordered ? k.input("order", i32, {p.chunks}, size_of(i32)).load({0}, line) : groups;

  const Value given = sizes.load({0}, line);
  const Value given_ends = cumulative_sum(cast(i64, given), 1);
  chunks.store({int{kUnsortedFrom}, 0}, cast(i32, given_ends) - given);
  // Of two groups that claim one chunk, one reads back the other's number.
  chunks.store({int{kClaimant}, order}, groups);
  const Value is_repeated = chunks.load({int{kClaimant}, order}, line) != groups;
  const Value is_unknown = (order < 0) | (order >= p.chunks);
  report_bad(status, is_repeated | is_unknown | (given < 0) | (given_ends > cast(i64, tokens)),
             groups);

  const Value counts = minimum(maximum(sizes.load({order}, line), 0), tokens);
  chunks.store({int{kFrom}, 0}, chunks.load({int{kUnsortedFrom}, order}, line));
  chunks.store({int{kTo}, 0}, lay_out_groups(k, status, counts, p.alignment));
  chunks.store({int{kCount}, 0}, counts);
  if (p.alignment == 1) status.store({int{kRowsNeeded}}, tokens);
  return k.finish();
}

Kernel chunk_map_kernel(const SortChunks& p) {
  const int height = block_height(p.chunks);
  Builder k("chunk_map");
  const Global chunks = k.input("chunks", i32, {kChunkRows, p.chunks});
  const Global rows = k.output("rows", i32, {dynamic, 1});
  const Global sources = k.output("sources", i32, {dynamic});
  k.grid(ceil_div(maximum(rows.extent(0), sources.extent(0)), height));

  const auto line = [&](int row) { return chunks.load({row, 0}, {1, p.chunks}); };
  const Value indices = k.program_id(0) * height + k.row_indices(height);
  // Where each index lands, if that is below `limit`.
  const auto moved = [&](Value from, Value to, Value limit) {
    const Value offset = indices - from;
    Value target = max(select((offset >= 0) & (offset < line(kCount)), to + offset, -1), 1);
    if (p.alignment == 1) target = select(target < 0, indices, target);
    return select(target < limit, target, -1);
  };
  const Value room = sources.extent(0) - sources.extent(0) % p.alignment;
  rows.store({indices, 0}, moved(line(kFrom), line(kTo), room));
  sources.store({indices},
                select(indices < room, moved(line(kTo), line(kFrom), rows.extent(0)), -1));
  return k.finish();
}

Plan route_plan(const Route& p) {
  const auto block_extents = [=](std::span<const Argument> arguments) {
    const std::int64_t tokens = tensor_argument(arguments, "routing").extents[0];
    const std::int64_t blocks = ceil_div(tokens, block_height(std::max(p.experts, p.choices)));
    return std::vector<std::int64_t>{std::max<std::int64_t>(blocks, 1), p.experts};
  };
  return {{count_kernel(p), scan_kernel(p), assign_kernel(p)},
          {{"blocks", i32, block_extents}, fixed_workspace("starts", i32, {p.experts})}};
}

}  // namespace

std::vector<Candidate> candidates(const Route& problem, const Target& /*target*/) {
  validate_groups("experts", problem.experts, problem.alignment);
  validate_groups("choices for each token", problem.choices, problem.alignment);
  require(problem.map == i32 || (problem.by_mask && problem.map == boolean),
          "a routing map holds i32, or bool if it is a mask, not {}", name_of(problem.map));
  require(!problem.by_mask || problem.choices == problem.experts,
          "a mask has a choice for each of its {} experts, not {}", problem.experts,
          problem.choices);
  return {{"count_scan_assign", [problem] { return route_plan(problem); }}};
}

std::vector<Candidate> candidates(const SortChunks& problem, const Target& /*target*/) {
  validate_groups("chunks", problem.chunks, problem.alignment);
  return {{"layout_map", [problem] {
             return Plan{{chunk_layout_kernel(problem), chunk_map_kernel(problem)},
                         {fixed_workspace("chunks", i32, {kChunkRows, problem.chunks})}};
           }}};
}

}  // namespace octile::ops
