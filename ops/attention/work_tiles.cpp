// Under a causal mask a block's work grows with its level: its number among the queries' blocks,
// or its number from the end among the keys'. Schedulers balance the programs by that.
#include "octile/ops/attention/work_tiles.h"

#include <algorithm>

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/schedule/tile_scheduler.h"
#include "octile/ops/planning.h"

namespace octile::ops::attention {
namespace {

using namespace ir;
using namespace schedule;

int block_size(const Config& config, Side side) {
  return side == Side::queries ? config.queries : config.keys;
}

struct Levels {
  const Layout& layout;
  Side side;
  int size;

  [[nodiscard]] Value count(Value length) const { return ceil_div(length, size); }
  [[nodiscard]] WorkTile tile(const Sequence& sequence, Value head, Value level,
                              Value blocks) const {
    return {sequence, head, (side == Side::queries ? level : blocks - 1 - level) * size};
  }
};

// Every sequence has all the tensor's blocks.
WorkTiles dense_tiles(Builder& k, const Config& config, const Target& target, Levels levels) {
  const Global& tensor = levels.layout.tensor(levels.side);
  const Value heads = tensor.extent(1) * config.splits, blocks = levels.count(tensor.extent(2));
  const PersistentScheduler scheduler(
      k, target, {tensor.extent(0) * heads * blocks},
      config.whole_heads ? maximum(blocks, 1) : k.constant(config.paired ? 2 : 1));
  return {scheduler.rounds(), [=](Value round) {
            const Value index = scheduler.job(round);
            return levels.tile(levels.layout.sequence(index / blocks / heads),
                               index / blocks % heads, zigzag(index % blocks, blocks), blocks);
          }};
}

// A program takes all the blocks of one head of one sequence.
WorkTiles whole_head_tiles(Builder& k, Levels levels) {
  const Value heads = levels.layout.tensor(levels.side).extent(1);
  k.grid(levels.layout.sequences() * heads);
  const Value index = k.program_id(0) / heads, head = k.program_id(0) % heads;
  const Value blocks = levels.count(levels.layout.span(index, levels.side).length);
  return {blocks, [=](Value round) {
            return levels.tile(levels.layout.sequence(index), head, round, blocks);
          }};
}

// The sequences of list_work's table, longest first. The blocks of one head follow each other, so
// that they share what they stream in the L2 cache.
WorkTiles listed_tiles(Builder& k, const Config& config, const Target& target, Levels levels) {
  const Global sequences = k.input("listed_sequences", i32, {dynamic});
  const Global firsts = k.input("listed_firsts", i32, {dynamic});
  const Global& tensor = levels.layout.tensor(levels.side);
  const Value heads = tensor.extent(1);
  const int run = config.paired ? 2 : 1;
  // Without persistence the hardware gives each block to the first multiprocessor that is free. A
  // table with much room, for many sequences, is seldom full, so the grid does not follow it far.
  const Value likely =
      minimum(sequences.extent(0), 2 * tensor.extent(0) * levels.count(tensor.extent(2)));
  const Value runs = ceil_div(likely * heads, run);
  k.grid(config.persistent ? minimum(runs, target.multiprocessors) : runs);

  // Runs get cheaper as they go, so they go to the programs forwards and backwards in turn.
  const Value program = k.program_id(0), programs = k.program_count(0);
  const auto first_of_lap = [=](Value lap) {
    return (lap * programs + select((lap & 1) == 0, program, programs - 1 - program)) * run;
  };
  const Value count = k.input("work_tile_count", i32, {1}).load({0}) * heads;
  const Value full_laps = count / (programs * run);
  const Value rest = minimum(maximum(count - first_of_lap(full_laps), 0), run);
  return {full_laps * run + rest, [=](Value round) {
            const Value index = first_of_lap(round / run) + round % run;
            const Sequence sequence = levels.layout.sequence(sequences.load({index / heads}));
            const Value blocks = levels.count(span_of(sequence, levels.side).length);
            const Value inside = index - firsts.load({index / heads}) * heads;
            const Value place = inside % blocks;
            return levels.tile(sequence, inside / blocks,
                               run == 2 ? zigzag(place, blocks) : blocks - 1 - place, blocks);
          }};
}

// The table has an entry for each block: its sequence, and that sequence's first entry. This is a
// counting sort, with a program for each number of blocks that a sequence can have.
Kernel list_kernel(const AttentionShape& p, Side side, int size) {
  constexpr int kSequences = 128;  // at a time
  Builder k("attention_list_work");
  const Layout layout = Layout::of(k, p);
  const Global sequences = k.output("listed_sequences", i32, {dynamic});
  const Global firsts = k.output("listed_firsts", i32, {dynamic});
  const Global count = k.output("work_tile_count", i32, {1});
  k.grid(maximum(ceil_div(layout.tensor(side).extent(2), size), 1));

  const Value own = k.program_id(0) + 1;
  const auto for_each_chunk = [&](const std::function<void(Value index, Value blocks)>& body) {
    k.loop(0, layout.sequences(), kSequences, [&](Value first) {
      const Value index = first + k.column_indices(kSequences);
      const Value length = layout.span(index, side).length;
      body(index, select(index < layout.sequences(), ceil_div(length, size), 0));
    });
  };
  const Variable next = k.variable(0);
  for_each_chunk(
      [&](Value, Value blocks) { next.set(next + sum(select(blocks > own, blocks, 0))); });
  for_each_chunk([&](Value index, Value blocks) {
    const Value entries = select(blocks == own, own, 0), total = sum(entries);
    k.when(total > 0, [&] {
      const Value first = next + cumulative_sum(entries, 1) - own;
      k.loop(0, own, 1, [&](Value block) {
        sequences.masked(blocks == own).store({first + block}, index);
        firsts.masked(blocks == own).store({first + block}, first);
      });
    });
    next.set(next + total);
  });

  k.when(own == 1, [&] {
    count.store({0}, next);
    for_each_chunk([&](Value index, Value) {
      for (const Side each : {Side::queries, Side::keys}) {
        const auto [first, length] = layout.span(index, each);
        const Value room = layout.tensor(each).extent(2) - first;
        k.check((index >= layout.sequences()) | ((first >= 0) & (length >= 0) & (length <= room)),
                "attention: a sequence ends before it starts, or lies outside its tensor");
      }
    });
  });
  return k.finish();
}

}  // namespace

WorkTiles schedule_work(Builder& k, const AttentionShape& shape, const Config& config,
                        const Target& target, const Layout& layout, Side side) {
  const Levels levels{layout, side, block_size(config, side)};
  if (!shape.is_ragged()) return dense_tiles(k, config, target, levels);
  return config.whole_heads ? whole_head_tiles(k, levels) : listed_tiles(k, config, target, levels);
}

Plan list_work(const AttentionShape& shape, const Config& config, Side side) {
  const int size = block_size(config, side);
  const auto room = [=, packed = shape.packed](std::span<const Argument> arguments) {
    const auto& extents = tensor_argument(arguments, side == Side::queries ? "q" : "k").extents;
    const std::int64_t rows = extents[2];
    // A packed sequence that is not empty may end in a block that is not full.
    const std::int64_t blocks = packed ? rows / size + std::min(packed_sequences(arguments), rows)
                                       : extents[0] * ceil_div(rows, size);
    return std::vector<std::int64_t>{std::max<std::int64_t>(blocks, 1)};
  };
  return {{list_kernel(shape, side, size)},
          {{"listed_sequences", i32, room},
           {"listed_firsts", i32, room},
           fixed_workspace("work_tile_count", i32, {1})}};
}

}  // namespace octile::ops::attention
