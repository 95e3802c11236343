// The one GEMM: a tile order, two operand feeds, an accumulation policy and an epilogue.
#include "octile/compiler/ir/functions.h"
#include "octile/compiler/schedule/pipeline.h"
#include "octile/compiler/schedule/tile_order.h"
#include "octile/compiler/schedule/turns.h"
#include "octile/ops/gemm/accumulation.h"
#include "octile/ops/gemm/config.h"
#include "octile/ops/gemm/epilogue.h"

namespace octile::ops::gemm {
namespace {

using namespace ir;
using namespace schedule;

// One tile of `c`, or one split's terms of it.
struct Job {
  Value row, column, split, first_term, steps;
};

// `a` or `b`: a row of the product's m or n by its k terms, stored either way round.
struct Factor {
  Global tensor;
  bool transposed;

  [[nodiscard]] Value rows() const { return tensor.extent(transposed ? 1 : 0); }
  [[nodiscard]] Value terms() const { return tensor.extent(transposed ? 0 : 1); }
  [[nodiscard]] SharedTile view(const SharedTile& stored) const {
    return transposed ? stored.transposed() : stored;
  }

  [[nodiscard]] Pipeline<Job>::Source source(Shape tile, Value Job::* row, bool multicast) const {
    const auto origin = [=, flip = transposed](const Job& job, Value step) {
      const Value term = job.first_term + step * tile.columns;
      return flip ? Index{term, job.*row} : Index{job.*row, term};
    };
    return {tensor, transposed ? tile.transposed() : tile, origin, multicast};
  }
};

class TileScheduler {
 public:
  TileScheduler(Builder& k, const Config& config, const Target& target, const Factor& a,
                const Factor& b)
      : k_(k),
        config_(config),
        cluster_{config.multicast == Multicast::b ? 2 : 1,
                 config.multicast == Multicast::a ? 2 : 1},
        rows_(ceil_div(a.rows(), config.tile.rows * cluster_.rows)),
        columns_(ceil_div(b.rows(), config.tile.columns * cluster_.columns)),
        steps_(ceil_div(a.terms(), config.depth)),
        deal_(k, target, rows_ * columns_ * config.splits) {}

  [[nodiscard]] Value rounds() const { return deal_.rounds(); }

  // A tile or a step past the edge reads zeros and writes nothing, so odd counts need no case.
  [[nodiscard]] Job locate(Value round) const {
    const Value index = deal_.job(round);
    const Value split = config_.splits == 1 ? k_.constant(0) : index / (rows_ * columns_);
    const GridPosition at =
        banded(index - split * rows_ * columns_, rows_, columns_, config_.band / cluster_.rows);
    const Value rank = config_.cluster() == 1 ? k_.constant(0) : k_.cluster_rank();
    const Value each = ceil_div(steps_, config_.splits);
    return {
        .row = (at.row * cluster_.rows + rank % cluster_.rows) * config_.tile.rows,
        .column = (at.column * cluster_.columns + rank % cluster_.columns) * config_.tile.columns,
        .split = split,
        .first_term = split * each * config_.depth,
        .steps = maximum(minimum(each, steps_ - split * each), 1),
    };
  }

 private:
  Builder& k_;
  const Config& config_;
  Shape cluster_;  // in tiles
  Value rows_, columns_, steps_;
  Deal deal_;
};

// Side inputs arrive like operands, during a job's last steps.
Stream* stream_side_inputs(Pipeline<Job>& pipeline, const Epilogue& epilogue,
                           const Config& config) {
  std::vector<Pipeline<Job>::Source> sources;
  for (const SideInput& input : epilogue.side_inputs()) {
    sources.push_back({input.tensor, input.shape(config.tile), [input](const Job& job, Value) {
                         return input.origin(job.row, job.column);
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

Kernel multiply(const GemmProblem& p, const Config& config, const Target& target) {
  Builder k("gemm", {.warps = kConsumerWarps, .cluster = config.cluster()});
  const Factor a{k.input("a", p.a, {dynamic, dynamic}), p.a_transposed};
  const Factor b{k.input("b", p.b, {dynamic, dynamic}), p.b_transposed};
  // Splits leave their raw sums to a second kernel, which has the epilogue.
  const bool is_split = config.splits > 1;
  const Epilogue epilogue = is_split ? Epilogue() : make_epilogue(k, p);
  std::optional<Global> partials;
  if (is_split) partials = k.output("partials", f32, {config.splits, dynamic, dynamic});

  const TileScheduler tiles(k, config, target, a, b);
  Pipeline<Job> pipeline(k, target, {config.consumers, config.ping_pong});
  Stream& factors = pipeline.stream(
      "factors", Cadence::every_step, config.stages,
      {a.source({config.tile.rows, config.depth}, &Job::row, config.multicast == Multicast::a),
       b.source({config.tile.columns, config.depth}, &Job::column,
                config.multicast == Multicast::b)});
  Stream* side = stream_side_inputs(pipeline, epilogue, config);
  const auto accumulate = p.promote ? accumulate_promoted : accumulate_fast;

  const auto consume = [&](Value consumer, const Pipeline<Job>::EachJob& each_job) {
    const Shape share = config.share();
    const Value top = consumer * (config.ping_pong ? 0 : share.rows);
    const Turns turns(k, consumer, config.ping_pong ? config.consumers : 1);
    TileWriter writer(k, target, consumer, config.consumers, config.staged_chunks);
    const Epilogue::Run run = epilogue.start(config.chunk);
    const auto next_factors = [&]() -> Terms::Factors {
      const std::vector<SharedTile> stage = factors.acquire();
      return {a.view(stage[0]).rows(top, share.rows), b.view(stage[1]).transposed()};
    };

    each_job([&](const Job& job) {
      turns.take();
      const std::vector<Block> blocks = accumulate(
          k, {share, job.steps, next_factors, [&] { factors.release(); }, [&] { turns.pass(); }});

      const auto inputs = side != nullptr ? side->acquire() : std::vector<SharedTile>();
      for_each_chunk(blocks, config.chunk, [&](int row, int column, Value tile) {
        const auto read = [&](int input) {
          const SharedTile strip = inputs[input].columns(column, config.chunk.columns);
          return epilogue.side_inputs()[input].per_column
                     ? strip.load()
                     : strip.rows(top + row, config.chunk.rows).load();
        };
        const Site site{job.row + top + row, job.column + column, read, writer};
        if (partials) writer.store(*partials, {job.split, site.row, site.column}, tile);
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

  const auto read = [&](int index) {
    const SideInput& input = epilogue.side_inputs()[index];
    return input.tensor.load(input.origin(row, column), input.shape(tile));
  };
  TileWriter writer(k);
  const Epilogue::Run run = epilogue.start(tile);
  run.apply(total, {row, column, read, writer});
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
