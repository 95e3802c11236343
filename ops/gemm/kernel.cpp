// The one GEMM: a tile scheduler, operand feeds, an accumulation policy and an epilogue.
#include <algorithm>
#include <utility>

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/schedule/barriers.h"
#include "octile/compiler/schedule/pipeline.h"
#include "octile/ops/gemm/config.h"
#include "octile/ops/gemm/epilogue.h"
#include "octile/ops/gemm/operands.h"

namespace octile::ops::gemm {
namespace {

using namespace ir;
using namespace schedule;

// Side inputs arrive like operands, during a work tile's last steps, and the update's factors after
// them.
Stream* stream_side_inputs(Pipeline<WorkTile>& pipeline, const Operands& operands,
                           const Epilogue& epilogue, const Config& config) {
  const Swap swap = config.swap;
  std::vector<Pipeline<WorkTile>::Source> sources;
  for (const SideInput& input : epilogue.side_inputs()) {
    const auto origin = [=, &epilogue](const WorkTile& work, Value) {
      const auto [row, column] = swap(work.row, work.column);
      return epilogue.origin(input, work.group, row, column);
    };
    sources.push_back({input.side.tensor, input.side.shape(swap(config.part())), origin});
  }
  std::ranges::copy(operands.update_sources(), std::back_inserter(sources));
  if (sources.empty()) return nullptr;
  return &pipeline.stream("side", Cadence::once_after, config.side_stages(), sources);
}

Value chunk_at(const std::vector<Block>& blocks, int row, int column, Shape chunk) {
  const auto block = std::ranges::find_if(blocks, [&](const Block& one) {
    const Shape shape = one.sum.type().shape;
    return row < one.row + shape.rows && column < one.column + shape.columns;
  });
  return slice(block->sum, row - block->row, column - block->column, chunk);
}

using ChunkVisitor = std::function<void(int row, int column, Tiles, PairPlace*)>;

// Visits each chunk of first columns together with its partners. Those that share a PairPlace come
// one after another, so that it holds its registers briefly.
void for_each_pair(const std::vector<Block>& blocks, const Config& config,
                   const ChunkVisitor& visit) {
  const auto [period, distance] = config.pairs;
  for (int row = 0; row < config.share().rows; row += config.chunk.rows) {
    const auto at = [&](int column) { return chunk_at(blocks, row, column, config.chunk); };
    for (int first = 0; first < distance; first += config.chunk.columns) {
      PairPlace place{first};
      for (int column = first; column < config.tile.columns; column += period) {
        visit(row, column, {at(column), at(column + distance)}, &place);
      }
    }
  }
}

// Visits each chunk of the product's first part, together with the same chunk of the others.
void for_each_chunk(const std::vector<Block>& blocks, const Config& config,
                    const ChunkVisitor& visit) {
  if (config.pairs) return for_each_pair(blocks, config, visit);
  const int width = config.part().columns;
  for (const Block& block : blocks) {
    const Shape shape = block.sum.type().shape;
    const int end = std::min(block.column + shape.columns, width);
    for (int row = block.row; row < block.row + shape.rows; row += config.chunk.rows) {
      for (int column = block.column; column < end; column += config.chunk.columns) {
        Tiles tiles;
        for (int part = 0; part < config.parts; ++part) {
          tiles.push_back(chunk_at(blocks, row, column + part * width, config.chunk));
        }
        visit(row, column, std::move(tiles), nullptr);
      }
    }
  }
}

// Fewer multiplications for each element, after a wait for both loads.
std::vector<Value> as_one_scale(const std::vector<Value>& scales) {
  return scales.empty() ? scales : std::vector{scales[0] * scales[1]};
}

std::vector<Block> accumulate(Builder& k, const GemmProblem& p, const Config& config,
                              const MainLoop& loop) {
  if (p.promote) return accumulate_promoted(k, loop, config.block, config.overlapped);
  if (p.b_packed) return accumulate_widened(k, loop, p.b_packed);
  return p.b_sparse ? accumulate_sparse(k, loop) : accumulate_fast(k, loop);
}

Kernel multiply(const GemmProblem& p, const Config& config, const Target& target) {
  Builder k("gemm", {.warps = kConsumerWarps,
                     .cluster = config.cluster().size(),
                     .block_scaled_mma = config.block_scaled_mma});
  const Operands operands(k, p, config);
  // Splits leave their raw sums to a second kernel, which has the epilogue.
  std::optional<Epilogue> epilogue;
  std::optional<Global> partials;
  if (config.splits == 1) {
    epilogue.emplace(k, p, operands.parts());
  } else {
    partials = k.output("partials", f32, {config.splits, dynamic, dynamic});
  }

  const TileScheduler tiles(k, p, config, target, operands.size());
  Pipeline<WorkTile> pipeline(k, target,
                              {config.consumers, config.ping_pong, config.lean_producer});
  Stream& stages =
      pipeline.stream("operands", Cadence::every_step, config.stages, operands.sources());
  Stream* side = epilogue ? stream_side_inputs(pipeline, operands, *epilogue, config) : nullptr;
  const Swap swap = config.swap;
  const bool may_straddle = p.epilogue.has_parts() && kPartAlignment % config.part().columns != 0;

  const auto consume = [&](Value consumer, const Pipeline<WorkTile>::EachWorkTile& each_work_tile) {
    const Shape share = config.share();
    const Value top = consumer * (config.ping_pong ? 0 : share.rows);
    const OrderedBarrier order(k, consumer, config.ping_pong ? config.consumers : 1);
    TileWriter writer(k, target, consumer, config.consumers, config.staged_chunks);
    const Shape chunk = swap(config.chunk);
    // Loading the scales waits for the kernel before, so decoding locates its work tile first.
    const bool defers_scales = epilogue && p.b_invariant && p.update_rank == 0;
    std::vector<Value> early_scales;
    if (epilogue && !defers_scales) early_scales = as_one_scale(epilogue->common_scales());
    std::optional<Epilogue::Run> run;
    if (epilogue) run.emplace(*epilogue, chunk);

    each_work_tile([&](const WorkTile& work) {
      const MainLoop loop{
          share, work.steps,
          [&](Value step) { return operands.tiles(stages.acquire(), work, step, top); },
          [&] { stages.release(); }, [&] { order.pass(); }};
      std::vector<Value> scales = defers_scales ? epilogue->common_scales() : early_scales;
      order.take();
      const std::vector<Block> blocks = accumulate(k, p, config, loop);

      const auto inputs = side != nullptr ? side->acquire() : std::vector<SharedTile>();
      if (p.update_rank > 0) {
        const auto factors = std::span(inputs).last(2);
        add_product(k, blocks, std::exchange(scales, {}), factors[0].rows(top, share.rows),
                    factors[1].transposed());
      }
      const auto [first_row, first_column] = swap(work.row, work.column);
      for_each_chunk(blocks, config, [&](int down, int across, Tiles product, PairPlace* pairs) {
        const auto [row, column] = swap(top + down, k.constant(across));
        const auto read = [&](std::size_t input, int further) {
          const SharedTile strip =
              inputs[input].columns(further == 0 ? column : column + further, chunk.columns);
          return (strip.shape().rows == 1 ? strip : strip.rows(row, chunk.rows)).load();
        };
        const Site site{
            work.group, first_row + row, first_column + column, may_straddle, read, writer, pairs};
        if (swap.is_needed) product[0] = transpose(product[0]);
        if (run) return run->apply(std::move(product), scales, site);
        writer.store(*partials, {work.group, site.row, site.column}, product[0]);
        writer.flush();
      });
      if (side != nullptr) side->release();
    });
    if (run) run->finish();
    writer.drain();
  };
  pipeline.run(tiles.rounds(), [&](Value round) { return tiles.locate(round); }, consume);
  return k.finish();
}

// Adds the splits in a fixed order, so that the result does not depend on timing.
Kernel join_splits(const GemmProblem& p, int splits) {
  const Shape tile = {p.transposed_copy ? 32 : 8, 128};
  Builder k("gemm_join");
  const Global partials = k.input("partials", f32, {splits, dynamic, dynamic});
  const Epilogue epilogue(k, p, Parts());
  const Value across = ceil_div(partials.extent(2), tile.columns);
  k.grid(ceil_div(partials.extent(1), tile.rows) * across);

  const Value row = k.program_id(0) / across * tile.rows;
  const Value column = k.program_id(0) % across * tile.columns;
  const auto join = [&] {
    Value total = partials.load({0, row, column}, tile);
    for (int split = 1; split < splits; ++split) {
      total = total + partials.load({split, row, column}, tile);
    }

    const Value group = k.constant(0);
    const auto read = [&](std::size_t index, int /*further*/) {
      const SideTensor& side = epilogue.side_inputs()[index].side;
      return side.tensor.load(side.origin(group, row, column), side.shape(tile));
    };
    TileWriter writer(k);
    const std::vector<Value> scales = as_one_scale(epilogue.common_scales());
    const Epilogue::Run run(epilogue, tile);
    run.apply({total}, scales, {group, row, column, false, read, writer});
    run.finish();
  };
  if (p.skips_m) {
    k.when(row < k.input("real_rows", i32, {1}, size_of(i32)).load({0}), join);
  } else {
    join();
  }
  return k.finish();
}

}  // namespace

Plan build(const GemmProblem& problem, const Config& config, const Target& target) {
  Plan plan{{multiply(problem, config, target)}};
  if (config.splits == 1) return plan;
  plan.kernels.push_back(join_splits(problem, config.splits));
  plan.workspaces.push_back({"partials", f32, [splits = config.splits](auto arguments) {
                               const TensorView& c = tensor_argument(arguments, "c");
                               return std::vector<std::int64_t>{splits, c.extents[0], c.extents[1]};
                             }});
  return plan;
}

}  // namespace octile::ops::gemm
