// A job is one block of queries. It walks the keys from the diagonal backwards, so that the few
// blocks that need a mask come first.
#include "octile/compiler/ir/functions.h"
#include "octile/compiler/schedule/barriers.h"
#include "octile/compiler/schedule/pipeline.h"
#include "octile/compiler/schedule/tile_scheduler.h"
#include "octile/compiler/schedule/tile_writer.h"
#include "octile/ops/attention/config.h"
#include "octile/ops/dropout.h"
#include "octile/ops/scaling_slot.h"

namespace octile::ops::attention {
namespace {

using namespace ir;
using namespace schedule;

struct Job {
  Value batch, head, first_query, length, steps, masked_steps;
};

// A softmax over blocks of scores that come one at a time.
class OnlineSoftmax {
 public:
  struct Update {
    Value weights;     // not yet divided by the total
    Value correction;  // for what earlier weights have made
  };

  // The peak starts finite, so that a row with nothing to see yet gives zeros and no NaN.
  // The largest weight is 2^`headroom`, which lets a narrow type hold smaller ones.
  OnlineSoftmax(Builder& k, int rows, Value scale, float headroom)
      : scale_(scale),
        headroom_(headroom),
        peak_(k.variable(k.full({f32, {rows, 1}}, -1e30F))),
        total_(k.variable(k.full({f32, {rows, 1}}, 0))) {}

  [[nodiscard]] Update absorb(Value scores) const {
    const Value peak = maximum(peak_, max(scores, 1) * scale_ - headroom_);
    const Update update{exp2(scores * scale_ - peak), exp2(peak_ - peak)};
    total_.set(total_ * update.correction + sum(update.weights, 1));
    peak_.set(peak);
    return update;
  }

  [[nodiscard]] Value normaliser() const { return select(total_ == 0, 0.0F, reciprocal(total_)); }
  [[nodiscard]] Value log_sum() const { return select(total_ == 0, 0.0F, peak_ + log2(total_)); }

 private:
  Value scale_;
  float headroom_;
  Variable peak_, total_;
};

// The three inputs, in `element` or in FP8.
struct Inputs {
  DType element;
  Global q, key, v;
  std::vector<Global> inverse_scales;

  Inputs(Builder& k, const AttentionForward& p)
      : element(p.fp8_operands ? e4m3 : p.element),
        q(k.input("q", element, head_extents(p))),
        key(k.input("k", element, head_extents(p))),
        v(p.fp8_operands
              ? k.input("v_transposed", element, {dynamic, dynamic, p.head_size, dynamic})
              : k.input("v", element, head_extents(p))) {
    if (!p.fp8_operands) return;
    for (const char* name : {"q_inverse_scale", "k_inverse_scale", "v_inverse_scale"}) {
      inverse_scales.push_back(k.input(name, f32, {1}, size_of(f32)));
    }
  }

  // What turns a product of queries and keys, or one with values, into real numbers.
  [[nodiscard]] Value score_scale() const { return inverse_scale(0) * inverse_scale(1); }
  [[nodiscard]] Value value_scale() const { return inverse_scale(2); }
  [[nodiscard]] Value inverse_scale(int input) const {
    return is_fp8(element) ? inverse_scales[input].load({0}) : q.builder().constant(1.0F);
  }
};

// The output in FP8, for the product that follows.
struct QuantizedOutput {
  Global y;
  std::optional<Global> y_transposed;
  ScalingSlot slot;

  QuantizedOutput(Builder& k, const AttentionForward& p)
      : y(k.output("y", p.format, head_extents(p))), slot(k, "y") {
    if (!p.transposed_copy) return;
    y_transposed = k.output("y_transposed", p.format, {dynamic, dynamic, p.head_size, dynamic});
  }

  void store(TileWriter& writer, const Index& at, Value scaled) const {
    const Value tile = cast(y.element(), scaled);
    writer.store(y, at, tile);
    if (y_transposed) writer.store(*y_transposed, {at[0], at[1], at[3], at[2]}, transpose(tile));
  }
};

Kernel forward(const AttentionForward& p, const Config& config, const Target& target) {
  Builder k("attention_forward", {.warps = kConsumerWarps});
  const Inputs inputs(k, p);
  const Global &q = inputs.q, &key = inputs.key;
  const Global o = k.output("o", p.element, head_extents(p));
  const Global log_sum = k.output("log_sum", f32, {dynamic, dynamic, dynamic});
  const auto quantized = p.quantize ? std::optional(QuantizedOutput(k, p)) : std::nullopt;
  const Mask mask(k, p, key);
  const auto dropout = p.dropout ? std::optional(DropoutMask(k)) : std::nullopt;
  const int width = tile_width(p);
  const int rows = config.queries / config.consumers;

  const Value blocks = ceil_div(q.extent(2), config.queries);
  const PersistentScheduler scheduler(k, target, {q.extent(0) * q.extent(1) * blocks},
                                      config.paired ? 2 : 1);
  const auto locate = [&](Value round) {
    const Value index = scheduler.job(round);
    Job job{index / blocks / q.extent(1), index / blocks % q.extent(1),
            zigzag(index % blocks, blocks) * config.queries};
    job.length = mask.length(job.batch);
    const auto seen_by = [&](Value query) {
      return p.causal ? minimum(query + 1, job.length) : job.length;
    };
    job.steps = maximum(ceil_div(seen_by(job.first_query + (config.queries - 1)), config.keys), 1);
    job.masked_steps = maximum(job.steps - seen_by(job.first_query) / config.keys, 1);
    return job;
  };
  const auto first_key = [&](const Job& job, Value step) {
    return (job.steps - 1 - step) * config.keys;
  };
  const auto key_origin = [&](const Job& job, Value step) {
    return Index{job.batch, job.head / p.group, first_key(job, step), 0};
  };
  // FP8 tensor cores sum only along stored rows.
  const auto value_origin = [&](const Job& job, Value step) {
    Index at = key_origin(job, step);
    if (p.fp8_operands) std::swap(at[2], at[3]);
    return at;
  };
  const Shape value_tile = p.fp8_operands ? Shape{width, config.keys} : Shape{config.keys, width};
  const auto query_origin = [](const Job& job, Value) {
    return Index{job.batch, job.head, job.first_query, 0};
  };

  Pipeline<Job> pipeline(k, target, {.consumers = config.consumers});
  Stream& queries = pipeline.stream("queries", Cadence::once_before, config.job_stages,
                                    {{q, {config.queries, width}, query_origin}});
  Stream& keys = pipeline.stream("keys", Cadence::every_step, config.stages,
                                 {{key, {config.keys, width}, key_origin}});
  Stream& values = pipeline.stream("values", Cadence::every_step, config.stages,
                                   {{inputs.v, value_tile, value_origin}});

  pipeline.run(
      scheduler.rounds(), locate, [&](Value consumer, const Pipeline<Job>::EachJob& each_job) {
        const OrderedBarrier turns(k, consumer, config.take_turns ? config.consumers : 1);
        const Shape panel = result_panel(p, rows, target);
        TileWriter writer(k, target, consumer, config.consumers,
                          quantized ? 1 : width / panel.columns);
        std::optional<RunningCast> to_fp8;
        if (quantized) to_fp8.emplace(k, quantized->slot, rows);
        // A scale of zero would turn a masked score into NaN.
        const Value score_scale = maximum(inputs.score_scale() * exponent_scale(p), 1e-30F);
        const Value value_scale =
            dropout ? inputs.value_scale() * dropout->scale() : inputs.value_scale();
        each_job([&](const Job& job) {
          const Value top = job.first_query + consumer * rows;
          const SharedTile query = queries.acquire()[0].rows(consumer * rows, rows);
          const OnlineSoftmax softmax(k, rows, score_scale, p.fp8_operands ? 8 : 0);
          const Variable out = k.variable(k.full({f32, {rows, width}}, 0));

          const auto start_scores = [&] {
            const Variable scores = k.undefined_variable({f32, {rows, config.keys}});
            const SharedTile block = keys.acquire()[0];
            turns.take();
            k.mma(scores, query, block.transposed(), false);
            return scores;
          };
          const auto absorb = [&](const Variable& scores, Value step, bool masked) {
            keys.release();
            if (!masked) return softmax.absorb(scores.get());
            // Positions count from the block's first key, which keeps the comparisons' sides
            // constant.
            const Value origin = first_key(job, step);
            return softmax.absorb(mask.apply(scores.get(), k.row_indices(rows) + (top - origin),
                                             k.column_indices(config.keys), job.length - origin));
          };

          const auto sheet = dropout
                                 ? std::optional(dropout->sheet(job.batch * q.extent(1) + job.head))
                                 : std::nullopt;
          const auto as_operand = [&](Value weights, Value step) {
            if (sheet)
              weights = sheet->apply(weights, top + k.row_indices(rows),
                                     first_key(job, step) + k.column_indices(config.keys));
            return cast(inputs.element, weights);
          };

          const Value first_step = k.constant(0);
          const Variable first_scores = start_scores();
          turns.pass();
          k.mma_wait(0);
          const Variable weights =
              k.variable(as_operand(absorb(first_scores, first_step, true).weights, first_step));
          const auto weigh_values = [&] {
            const SharedTile block = values.acquire()[0];
            k.mma(out, weights.get(), p.fp8_operands ? block.transposed() : block, true);
          };

          // The softmax of one block runs while the tensor cores weigh the values of the one
          // before.
          const auto overlapped_step = [&](Value step, bool masked) {
            const Variable scores = start_scores();
            weigh_values();
            turns.pass();
            k.mma_wait(1);
            const OnlineSoftmax::Update update = absorb(scores, step, masked);
            k.mma_wait(0);
            values.release();
            out.set(out * update.correction);
            weights.set(as_operand(update.weights, step));
          };
          if (p.causal && config.keys % config.queries != 0) {
            k.loop(1, job.masked_steps, 1, [&](Value step) { overlapped_step(step, true); });
          }
          k.loop(job.masked_steps, job.steps, 1, [&](Value step) { overlapped_step(step, false); });
          queries.release();

          weigh_values();
          log_sum.store({job.batch, job.head, top}, transpose(softmax.log_sum()));
          k.mma_wait(0);
          values.release();
          const Value normaliser = softmax.normaliser() * value_scale;
          for (int column = 0; column < width; column += panel.columns) {
            const Index at = {job.batch, job.head, top, column};
            const Value result = slice(out, 0, column, panel) * normaliser;
            writer.store(o, at, cast(p.element, result));
            if (quantized) quantized->store(writer, at, to_fp8->scale(result, o.extent(2) - top));
            writer.flush();
          }
        });
        if (quantized) to_fp8->finish();
        writer.drain();
      });
  return k.finish();
}

}  // namespace

Plan build_forward(const AttentionForward& problem, const Config& config, const Target& target) {
  return {{forward(problem, config, target)}};
}

}  // namespace octile::ops::attention
