// A job is one block of keys, whose gradients stay in registers while the queries go by. Scores
// are computed transposed, keys by queries, so that they feed those two products from registers.
// The queries' gradient is summed in an f32 workspace.
#include "octile/compiler/ir/functions.h"
#include "octile/compiler/schedule/barriers.h"
#include "octile/compiler/schedule/pipeline.h"
#include "octile/compiler/schedule/tile_scheduler.h"
#include "octile/compiler/schedule/tile_writer.h"
#include "octile/ops/attention/config.h"
#include "octile/ops/dropout.h"

namespace octile::ops::attention {
namespace {

using namespace ir;
using namespace schedule;

const Builder::Extents kPerQuery = {dynamic, dynamic, dynamic};

// The rows of one head that a program of a plain kernel takes.
struct Rows {
  Value batch, head, first;
  Shape shape;

  Rows(Builder& k, const AttentionShape& p, const Global& tensor)
      : shape{4096 / tile_width(p), tile_width(p)} {
    // Heads vary fastest, since in a projection's output they lie side by side.
    const Value heads = tensor.extent(1);
    const Value blocks = ceil_div(tensor.extent(2), shape.rows);
    k.grid(tensor.extent(0) * blocks * heads);
    head = k.program_id(0) % heads;
    first = k.program_id(0) / heads % blocks * shape.rows;
    batch = k.program_id(0) / heads / blocks;
  }
  [[nodiscard]] Index origin() const { return {batch, head, first, 0}; }
  [[nodiscard]] Value load(const Global& tensor) const {
    return cast(f32, tensor.load(origin(), shape));
  }
};

// Dropout's scale is taken out of the inner loop: `delta` is divided by it, and every gradient is
// multiplied by it in the end.
class DropoutScale {
 public:
  DropoutScale(Builder& k, const AttentionShape& p) : k_(k) {
    if (p.dropout) mask.emplace(k);
  }
  [[nodiscard]] Value value() const { return mask ? mask->scale() : k_.constant(1.0F); }
  [[nodiscard]] Value inverse() const { return mask ? 1.0F - mask->rate() : k_.constant(1.0F); }

  std::optional<DropoutMask> mask;

 private:
  Builder& k_;
};

Kernel prepare(const AttentionShape& p) {
  Builder k("attention_backward_prepare");
  const Global o = k.input("o", p.element, head_extents(p));
  const Global d_o = k.input("d_o", p.element, head_extents(p));
  const Global delta = k.output("delta", f32, kPerQuery);
  const Global d_q_sum = k.output("d_q_sum", f32, head_extents(p));

  const Rows rows(k, p, o);
  delta.store({rows.batch, rows.head, rows.first},
              transpose(sum(rows.load(o) * rows.load(d_o), 1) * DropoutScale(k, p).inverse()));
  d_q_sum.store(rows.origin(), k.full({f32, rows.shape}, 0));
  return k.finish();
}

Kernel finish_queries(const AttentionShape& p) {
  Builder k("attention_backward_finish");
  const Global d_q_sum = k.input("d_q_sum", f32, head_extents(p));
  const Global d_q = k.output("d_q", p.element, head_extents(p));

  const Rows rows(k, p, d_q);
  d_q.store(rows.origin(),
            cast(p.element, rows.load(d_q_sum) * (DropoutScale(k, p).value() * softmax_scale(p))));
  return k.finish();
}

struct Job {
  Value batch, key_head, first_key, length;
  Value first_query, blocks, masked_blocks;  // of queries, for each head of the group
  Value steps;
};

Kernel backward(const AttentionShape& p, const Config& config, const Target& target) {
  const int rows = config.keys / config.consumers;
  Builder k("attention_backward", {.warps = rows * kConsumerWarps / kConsumerRows});
  const Global q = k.input("q", p.element, head_extents(p));
  const Global key = k.input("k", p.element, head_extents(p));
  const Global v = k.input("v", p.element, head_extents(p));
  const Global d_o = k.input("d_o", p.element, head_extents(p));
  const Global log_sum = k.input("log_sum", f32, kPerQuery);
  const Global delta = k.input("delta", f32, kPerQuery);
  const Global d_q_sum = k.output("d_q_sum", f32, head_extents(p));
  const Global d_k = k.output("d_k", p.element, head_extents(p));
  const Global d_v = k.output("d_v", p.element, head_extents(p));
  const Mask mask(k, p, key);
  const DropoutScale dropout(k, p);
  const int width = tile_width(p);

  const Value key_blocks = ceil_div(key.extent(2), config.keys);
  const PersistentScheduler scheduler(
      k, target, {key.extent(0) * key.extent(1) * key_blocks},
      config.whole_heads ? maximum(key_blocks, 1) : k.constant(config.paired ? 2 : 1));
  const auto locate = [&](Value round) {
    const Value index = scheduler.job(round);
    Job job{index / key_blocks / key.extent(1), index / key_blocks % key.extent(1),
            (key_blocks - 1 - zigzag(index % key_blocks, key_blocks)) * config.keys};
    job.length = mask.length(job.batch);
    job.first_query = p.causal ? job.first_key : k.constant(0);
    job.blocks = maximum(ceil_div(q.extent(2) - job.first_query, config.queries), 1);
    const int diagonal = p.causal ? ceil_div(config.keys, config.queries) : 0;
    job.masked_blocks =
        select(job.first_key + config.keys > job.length, job.blocks, minimum(job.blocks, diagonal));
    job.steps = job.blocks * p.group;
    return job;
  };
  const auto per_query_origin = [&](const Job& job, Value step) {
    const Value member = p.group == 1 ? k.constant(0) : step / job.blocks;
    return Index{job.batch, job.key_head * p.group + member,
                 job.first_query + (step - member * job.blocks) * config.queries};
  };
  const auto query_origin = [&](const Job& job, Value step) {
    Index at = per_query_origin(job, step);
    at.emplace_back(0);
    return at;
  };
  const auto key_origin = [](const Job& job, Value) {
    return Index{job.batch, job.key_head, job.first_key, 0};
  };

  const Shape key_tile = {config.keys, width};
  const Shape query_tile = {config.queries, width};
  const Shape per_query = {1, config.queries};
  Pipeline<Job> pipeline(k, target, {.consumers = config.consumers, .lean_producer = true});
  Stream& keys = pipeline.stream("keys", Cadence::once_before, config.job_stages,
                                 {{key, key_tile, key_origin}, {v, key_tile, key_origin}});
  Stream& queries = pipeline.stream("queries", Cadence::every_step, config.stages,
                                    {{q, query_tile, query_origin},
                                     {d_o, query_tile, query_origin},
                                     {log_sum, per_query, per_query_origin},
                                     {delta, per_query, per_query_origin}});
  const Shared exchanged = k.shared("d_scores", {p.element, {config.keys, config.queries}},
                                    config.consumers > 1 ? 2 : 1);

  // The consumers divide the queries' gradient by rows if each gets a whole tile, else by columns.
  const bool by_rows = config.queries / config.consumers >= kConsumerRows;
  const Shape part = by_rows ? Shape{config.queries / config.consumers, width}
                             : Shape{config.queries, width / config.consumers};

  pipeline.run(
      scheduler.rounds(), locate, [&](Value consumer, const Pipeline<Job>::EachJob& each_job) {
        const Value part_row = consumer * (by_rows ? part.rows : 0);
        const Value part_column = consumer * (by_rows ? 0 : part.columns);
        const ConsumerBarrier exchange(k, config.consumers);
        TileWriter writer(k, target, consumer, config.consumers, 1);

        each_job([&](const Job& job) {
          const Value top = job.first_key + consumer * rows;
          const std::vector<SharedTile> kept = keys.acquire();
          const Variable key_gradient = k.variable(k.full({f32, {rows, width}}, 0));
          const Variable value_gradient = k.variable(k.full({f32, {rows, width}}, 0));
          const auto start_product = [&](const SharedTile& a, const SharedTile& b) {
            const Variable product =
                k.undefined_variable({f32, {a.shape().rows, b.shape().columns}});
            k.mma(product, a, b, false);
            return product;
          };

          using Sheet = std::optional<DropoutMask::Sheet>;
          const auto step = [&](Value head, const Sheet& sheet, Value block, bool masked) {
            const Value first_query = job.first_query + block * config.queries;
            const auto [query, gradient, log_sums, deltas] = unpack<4>(queries.acquire());
            const Variable scores =
                start_product(kept[0].rows(consumer * rows, rows), query.transposed());
            const Variable d_weights =
                start_product(kept[1].rows(consumer * rows, rows), gradient.transposed());

            k.mma_wait(1);
            const Value seen = masked ? mask.apply(scores.get(), k.column_indices(config.queries),
                                                   k.row_indices(rows) + (top - first_query),
                                                   job.length - first_query)
                                      : scores.get();
            const Value exact = exp2(seen * exponent_scale(p) - log_sums.load());
            const Value weights = cast(p.element, exact);
            const Value survivors =
                sheet ? cast(p.element, sheet->from(block * config.queries, 0)
                                            .apply(exact, k.column_indices(config.queries),
                                                   k.row_indices(rows)))
                      : weights;
            k.mma(value_gradient, survivors, gradient, true);

            k.mma_wait(1);
            // From the rounded weights, since there are no registers to keep both.
            const Value d_scores =
                cast(p.element,
                     sheet ? cast(f32, survivors) * d_weights - cast(f32, weights) * deltas.load()
                           : cast(f32, weights) * (d_weights - deltas.load()));
            const SharedTile all_d_scores =
                exchanged[config.consumers > 1 ? exchange.side() : consumer];
            all_d_scores.rows(consumer * rows, rows).store(d_scores);
            exchange.publish();

            exchange.collect();
            const Variable query_gradient =
                start_product(all_d_scores.transposed().rows(part_row, part.rows),
                              kept[0].columns(part_column, part.columns));
            k.mma(key_gradient, d_scores, query, true);
            k.mma_wait(1);
            writer.add(d_q_sum, {job.batch, head, first_query + part_row, part_column},
                       query_gradient.get());
            writer.flush();
            k.mma_wait(0);
            queries.release();
          };
          k.loop(0, p.group, 1, [&](Value member) {
            const Value head = job.key_head * p.group + member;
            const Sheet sheet = dropout.mask
                                    ? Sheet(dropout.mask->sheet(job.batch * q.extent(1) + head)
                                                .from(job.first_query, top))
                                    : Sheet();
            k.loop(0, job.masked_blocks, 1, [&](Value block) { step(head, sheet, block, true); });
            k.loop(job.masked_blocks, job.blocks, 1,
                   [&](Value block) { step(head, sheet, block, false); });
          });
          keys.release();

          const Shape panel = result_panel(p, rows, target);
          const Value value_scale = dropout.value(), key_scale = value_scale * softmax_scale(p);
          for (int column = 0; column < width; column += panel.columns) {
            const Index at = {job.batch, job.key_head, top, column};
            writer.store(d_k, at,
                         cast(p.element, slice(key_gradient, 0, column, panel) * key_scale));
            writer.store(d_v, at,
                         cast(p.element, slice(value_gradient, 0, column, panel) * value_scale));
            writer.flush();
          }
        });
        writer.drain();
      });
  return k.finish();
}

}  // namespace

Plan build_backward(const AttentionShape& shape, const Config& config, const Target& target) {
  const auto like_q = [](int axes) {
    return [axes](std::span<const Argument> arguments) {
      const auto& extents = tensor_argument(arguments, "q").extents;
      return std::vector<std::int64_t>(extents.begin(), extents.begin() + axes);
    };
  };
  return {{prepare(shape), backward(shape, config, target), finish_queries(shape)},
          {{"delta", f32, like_q(3)}, {"d_q_sum", f32, like_q(4)}}};
}

}  // namespace octile::ops::attention
