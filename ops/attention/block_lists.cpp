#include "octile/ops/attention/block_lists.h"

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/support/error.h"
#include "octile/ops/attention/visibility.h"

namespace octile::ops {
namespace attention {

using namespace ir;

namespace {

// How much of a block is seen, if any. Past the end of either side nothing is.
constexpr int kPartial = 1, kWhole = 2;

// One program for each block.
Kernel classify_blocks(const AttentionShape& p) {
  constexpr Shape kStrip{16, kListedBlock};
  Builder k("attention_classify_blocks");
  const Global kinds = k.output("block_kinds", i32, {dynamic, dynamic, dynamic}, size_of(i32));
  const Value heads = k.scalar("heads", i32), zero = k.constant(0);
  const Span queries{zero, k.scalar("queries", i32)}, keys{zero, k.scalar("keys", i32)};
  const Visibility visibility(mask_of(k, p), Side::queries);
  k.grid(kinds.extent(2), kinds.extent(1), kinds.extent(0));

  const Sequence sequence{k.program_id(2), queries, keys};
  const Value top = k.program_id(1) * kListedBlock, left = k.program_id(0) * kListedBlock;
  const Variable some = k.variable(k.full({boolean, kStrip}, false));
  const Variable all = k.variable(k.full({boolean, kStrip}, true));
  k.loop(0, heads, 1, [&](Value head) {
    k.loop(top, top + kListedBlock, kStrip.rows, [&](Value row) {
      const Site site = visibility.site(sequence, head, row, left, kStrip);
      const Value seen = visibility.sees(site, left) & (site.query < queries.length);
      some.set(some | seen);
      all.set(all & seen);
    });
  });
  kinds.store({sequence.index, k.program_id(1), k.program_id(0)},
              max(cast(i32, some)) + min(cast(i32, all)));
  return k.finish();
}

// One program for each block of the side `rows`.
Kernel list_blocks(Side rows) {
  constexpr int kRun = 128;
  Builder k("attention_list_blocks");
  const Global kinds = k.input("block_kinds", i32, {dynamic, dynamic, dynamic}, size_of(i32));
  const Global table =
      k.inout(block_lists_name(rows), i32, {dynamic, dynamic, dynamic}, size_of(i32));
  k.grid(table.extent(1), table.extent(0));

  const Value sequence = k.program_id(1), row = k.program_id(0);
  const Value sequences = broadcast(sequence, {1, kRun}), own = broadcast(row, {1, kRun});
  const Variable count = k.variable(0);
  const auto append = [&](int kind) {
    k.loop(0, table.extent(2) - BlockList::kHeader, kRun, [&](Value first) {
      const Value others = first + k.column_indices(kRun);
      const Index at =
          rows == Side::queries ? Index{sequences, own, others} : Index{sequences, others, own};
      const Value is_listed = kinds.load(at, {1, kRun}) == kind;
      const Value places = count + cumulative_sum(cast(i32, is_listed), 1) - 1;
      table.masked(is_listed).store({sequences, own, BlockList::kHeader + places}, others);
      count.set(max(places) + 1);
    });
    return count.get();
  };
  table.store({sequence, row, 1}, append(kPartial));
  table.store({sequence, row, 0}, append(kWhole));
  // Every work tile visits a block, so one that sees nothing gets the first, as a partial one.
  k.when(count == 0, [&] {
    table.store({sequence, row, 0}, cast(i32, k.column_indices(3) < BlockList::kHeader));
  });
  return k.finish();
}

std::vector<std::int64_t> extents_of_kinds(std::span<const Argument> arguments) {
  const auto& by_query = tensor_argument(arguments, block_lists_name(Side::queries)).extents;
  const auto& by_key = tensor_argument(arguments, block_lists_name(Side::keys)).extents;
  require(by_query[0] == by_key[0] && by_query[2] == BlockList::kHeader + by_key[1] &&
              by_key[2] == BlockList::kHeader + by_query[1],
          "attention: each list of blocks needs room for two counts and every block of the other "
          "side");
  return {by_query[0], by_query[1], by_key[1]};
}

}  // namespace

BlockList::BlockList(const Global& table, Value sequence, Value position)
    : table_(table),
      sequence_(minimum(sequence, table.extent(0) - 1)),
      row_(position / kListedBlock) {}

Value BlockList::block(Value number) const { return entry(kHeader + number); }

Value BlockList::entry(const Operand& column) const {
  return table_.load({sequence_, row_, column});
}

}  // namespace attention

std::vector<Candidate> candidates(const AttentionBlockLists& problem, const Target& /*target*/) {
  using namespace attention;
  require(!problem.is_ragged() && !problem.padded, "attention: block lists need a dense layout");
  const auto build = [problem] {
    return Plan{{classify_blocks(problem), list_blocks(Side::queries), list_blocks(Side::keys)},
                {{"block_kinds", i32, extents_of_kinds}}};
  };
  return {{"every_pair", build}};
}

}  // namespace octile::ops
