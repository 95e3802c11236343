// The one GEMM: a tile scheduler, operand feeds, an accumulation policy and an epilogue.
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

// Side inputs arrive like operands, during a job's last steps.
Stream* stream_side_inputs(Pipeline<Job>& pipeline, const Epilogue& epilogue,
                           const Config& config) {
  const Swap swap = config.swap;
  std::vector<Pipeline<Job>::Source> sources;
  for (const SideInput& input : epilogue.side_inputs()) {
    sources.push_back({input.tensor, input.shape(swap(config.tile)), [=](const Job& job, Value) {
                         const auto [row, column] = swap(job.row, job.column);
                         return input.origin(job.group, row, column);
                       }});
  }
  if (sources.empty()) return nullptr;
  return &pipeline.stream("side", Cadence::once_after, config.ping_pong ? config.consumers : 1,
                          sources);
}

void for_each_chunk(const std::vector<Block>& blocks, Shape chunk,
                    const std::function<void(int row, int column, Value tile)>& visit) {
  for (const Block& block : blocks) {
    const Value sum = block.sum.get();
    for (int row = 0; row < sum.shape().rows; row += chunk.rows) {
      for (int column = 0; column < sum.shape().columns; column += chunk.columns) {
        visit(block.row + row, block.column + column, slice(sum, row, column, chunk));
      }
    }
  }
}

std::vector<Block> accumulate(Builder& k, const GemmProblem& p, const Config& config,
                              const Terms& terms) {
  if (p.promote) return accumulate_promoted(k, terms, config.block, config.overlapped);
  return p.b_sparse ? accumulate_sparse(k, terms) : accumulate_fast(k, terms);
}

Kernel multiply(const GemmProblem& p, const Config& config, const Target& target) {
  Builder k("gemm", {.warps = kConsumerWarps, .cluster = config.cluster().size()});
  const Operands operands(k, p, config);
  // Splits leave their raw sums to a second kernel, which has the epilogue.
  const bool is_split = config.splits > 1;
  const Epilogue epilogue = is_split ? Epilogue() : make_epilogue(k, p);
  std::optional<Global> partials;
  if (is_split) partials = k.output("partials", f32, {config.splits, dynamic, dynamic});

  const TileScheduler tiles(k, p, config, target, operands.size());
  Pipeline<Job> pipeline(k, target, {config.consumers, config.ping_pong, config.lean_producer});
  Stream& factors =
      pipeline.stream("factors", Cadence::every_step, config.stages, operands.sources());
  const Swap swap = config.swap;
  Stream* side = stream_side_inputs(pipeline, epilogue, config);

  const auto consume = [&](Value consumer, const Pipeline<Job>::EachJob& each_job) {
    const Shape share = config.share();
    const Value top = consumer * (config.ping_pong ? 0 : share.rows);
    const OrderedBarrier turns(k, consumer, config.ping_pong ? config.consumers : 1);
    TileWriter writer(k, target, consumer, config.consumers, config.staged_chunks);
    const Shape chunk = swap(config.chunk);
    const Epilogue::Run run = epilogue.start(chunk);

    each_job([&](const Job& job) {
      const Terms terms{
          share, job.steps,
          [&](Value step) { return operands.factors(factors.acquire(), job, step, top); },
          [&] { factors.release(); }, [&] { turns.pass(); }};
      turns.take();
      const std::vector<Block> blocks = accumulate(k, p, config, terms);

      const auto inputs = side != nullptr ? side->acquire() : std::vector<SharedTile>();
      const auto [job_row, job_column] = swap(job.row, job.column);
      for_each_chunk(blocks, config.chunk, [&](int down, int across, Value product) {
        const auto [row, column] = swap(top + down, k.constant(across));
        const auto read = [&](int input) {
          const SharedTile strip = inputs[input].columns(column, chunk.columns);
          return (epilogue.side_inputs()[input].per_column ? strip : strip.rows(row, chunk.rows))
              .load();
        };
        const Site site{job.group, job_row + row, job_column + column, read, writer};
        const Value tile = swap.is_needed ? transpose(product) : product;
        if (partials) writer.store(*partials, {job.group, site.row, site.column}, tile);
        run.apply(tile, site);
      });
      if (side != nullptr) side->release();
    });
    run.finish();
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
  const Epilogue epilogue = make_epilogue(k, p);
  const Value across = ceil_div(partials.extent(2), tile.columns);
  k.grid(ceil_div(partials.extent(1), tile.rows) * across);

  const Value row = k.program_id(0) / across * tile.rows;
  const Value column = k.program_id(0) % across * tile.columns;
  Value total = partials.load({0, row, column}, tile);
  for (int split = 1; split < splits; ++split) {
    total = total + partials.load({split, row, column}, tile);
  }

  const Value group = k.constant(0);
  const auto read = [&](int index) {
    const SideInput& input = epilogue.side_inputs()[index];
    return input.tensor.load(input.origin(group, row, column), input.shape(tile));
  };
  TileWriter writer(k);
  const Epilogue::Run run = epilogue.start(tile);
  run.apply(total, {group, row, column, read, writer});
  run.finish();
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
