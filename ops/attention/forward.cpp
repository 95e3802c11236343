// A work tile is one block of queries. It walks the blocks of keys that its mask lets it see, the
// partial ones first.
#include <numbers>

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/schedule/barriers.h"
#include "octile/compiler/schedule/pipeline.h"
#include "octile/compiler/schedule/tile_writer.h"
#include "octile/ops/attention/foreign_rows.h"
#include "octile/ops/attention/online_softmax.h"
#include "octile/ops/attention/score.h"
#include "octile/ops/attention/work_tiles.h"
#include "octile/ops/dropout.h"
#include "octile/ops/scaling_slot.h"

namespace octile::ops::attention {
namespace {

using namespace ir;
using namespace schedule;

struct QueryTile : WorkTile {
  Blocks keys;
  Value steps;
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

  void add_to(std::vector<RowWriter::Result>& results, const Index& at, Value scaled) const {
    const Value tile = cast(y.element(), scaled);
    results.push_back({y, at, tile});
    if (y_transposed)
      results.push_back({*y_transposed, {at[0], at[1], at[3], at[2]}, transpose(tile)});
  }
};

// Whether only the block on the diagonal, or at the end of the keys, can be partial.
bool has_one_partial_block(const AttentionShape& p, const Config& config) {
  if (p.window != 0 || p.mask || p.block_lists) return false;
  return p.causal ? !p.bottom_right && config.keys % config.queries == 0 : p.window_ahead == 0;
}

Kernel forward(const AttentionForward& p, const Config& config, const Target& target) {
  const int width = tile_width(p);
  const int rows = config.queries / config.consumers;
  Builder k("attention_forward", {.warps = rows * kConsumerWarps / kConsumerRows});
  const Inputs inputs(k, p);
  const Global o = k.output("o", p.element, head_extents(p));
  const Global lse = k.output("log_sum", f32, {dynamic, dynamic, dynamic});
  const auto quantized = p.quantize ? std::optional(QuantizedOutput(k, p)) : std::nullopt;
  const Layout layout(k, p, inputs.q, inputs.key);
  const Visibility visibility(k, p, Side::queries);
  const ScoreMod score_mod = score_mod_of(k, p.soft_cap, p.score, p.element);
  const auto dropout = p.dropout ? std::optional(DropoutMask(k)) : std::nullopt;

  const WorkTiles work = schedule_work(k, p, config, target, layout, Side::queries);
  const auto locate = [&](Value round) {
    const WorkTile tile = work.locate(round);
    const Blocks blocks = visibility.blocks(tile.sequence, tile.first, config.queries, config.keys);
    return QueryTile{tile, blocks, blocks.count};
  };
  const auto query_origin = [&](const QueryTile& tile, Value) {
    return layout.at(tile.sequence, Side::queries, tile.head, tile.first);
  };
  const auto key_origin = [&](const QueryTile& tile, Value step) {
    return layout.at(tile.sequence, Side::keys, tile.head / p.group, tile.keys.start(step));
  };
  // FP8 tensor cores sum only along stored rows.
  const auto value_origin = [&](const QueryTile& tile, Value step) {
    Index at = key_origin(tile, step);
    if (p.fp8_operands) std::swap(at[2], at[3]);
    return at;
  };
  const Shape value_tile = p.fp8_operands ? Shape{width, config.keys} : Shape{config.keys, width};

  Pipeline<QueryTile> pipeline(k, target, {.consumers = config.consumers});
  Stream& queries = pipeline.stream("queries", Cadence::once_before, config.kept_stages,
                                    {{inputs.q, {config.queries, width}, query_origin}});
  Stream& keys = pipeline.stream("keys", Cadence::every_step, config.stages,
                                 {{inputs.key, {config.keys, width}, key_origin}});
  Stream& values = pipeline.stream("values", Cadence::every_step, config.stages,
                                   {{inputs.v, value_tile, value_origin}});

  pipeline.run(work.rounds, locate, [&](Value consumer, const auto& each_tile) {
    const OrderedBarrier order(k, consumer, config.ping_pong ? config.consumers : 1);
    const bool erases_values = layout.has_foreign_rows(Side::keys);
    const RowEraser eraser(k, consumer, erases_values ? config.consumers : 1);
    const Shape panel = result_panel(p, rows, target);
    TileWriter writer(k, target, consumer, config.consumers,
                      quantized ? 1 : std::min(width / panel.columns, 2));
    const RowWriter row_writer(p, target, writer, /*staged=*/true);
    std::optional<RunningCast> to_fp8;
    if (quantized) to_fp8.emplace(k, quantized->slot, rows);
    // A scale of zero would turn a masked score into NaN.
    const Value to_exponent = score_mod ? k.constant(std::numbers::log2e_v<float>)
                                        : maximum(inputs.score_scale() * exponent_scale(p), 1e-30F);
    const Value to_score = inputs.score_scale() * softmax_scale(p);
    const Value value_scale =
        dropout ? inputs.value_scale() * dropout->scale() : inputs.value_scale();

    each_tile([&](const QueryTile& tile) {
      const Sequence& sequence = tile.sequence;
      const Value top = tile.first + consumer * rows;
      const SharedTile query = queries.acquire()[0].rows(consumer * rows, rows);
      const OnlineSoftmax softmax(k, rows, to_exponent, p.fp8_operands ? 8 : 0,
                                  static_cast<bool>(p.score));
      const Variable out = k.variable(k.full({f32, {rows, width}}, 0));
      const auto site_of = [&](Value step) {
        return visibility.site(sequence, tile.head, top, tile.keys.start(step),
                               {rows, config.keys});
      };

      const auto start_scores = [&] {
        const Variable scores = k.undefined_variable({f32, {rows, config.keys}});
        const SharedTile block = keys.acquire()[0];
        order.take();
        k.mma(scores, query, block.transposed(), false);
        return scores;
      };
      const auto absorb = [&](const Variable& products, Value step, bool partial) {
        keys.release();
        Value scores = products.get();
        if (score_mod) {
          scores = broadcast(score_mod(scores * to_score, site_of(step)).value, scores.shape());
        }
        if (partial) {
          scores = select(visibility.sees(site_of(step), tile.keys.start(step)), scores, kHidden);
        }
        return softmax.absorb(scores);
      };

      const auto sheet =
          dropout ? std::optional(dropout->sheet(sequence.index * inputs.q.extent(1) + tile.head))
                  : std::nullopt;
      const auto as_operand = [&](Value weights, Value step) {
        if (!sheet) return cast(inputs.element, weights);
        const Site site = site_of(step);
        return cast(inputs.element, sheet->apply(weights, site.query, site.key));
      };

      const Value first_step = k.constant(0);
      const Variable first_scores = start_scores();
      order.pass();
      k.mma_wait(0);
      const Variable weights =
          k.variable(as_operand(absorb(first_scores, first_step, true).weights, first_step));
      const auto acquire_values = [&](Value step) {
        const SharedTile block = values.acquire()[0];
        if (erases_values) {
          eraser.erase({block}, sequence.keys.length - tile.keys.start(step), p.fp8_operands);
        }
        return p.fp8_operands ? block.transposed() : block;
      };

      // The softmax of one block runs while the tensor cores weigh the values of the one before.
      const auto overlapped_step = [&](Value step, bool partial) {
        // A consumer that waited for the others while it had the turn would wait for ever.
        const auto early = erases_values ? std::optional(acquire_values(step - 1)) : std::nullopt;
        const Variable scores = start_scores();
        const SharedTile block = early ? *early : acquire_values(step - 1);
        k.mma(out, weights.get(), block, true);
        order.pass();
        k.mma_wait(1);
        const OnlineSoftmax::Update update = absorb(scores, step, partial);
        k.mma_wait(0);
        values.release();
        out.set(out * update.correction);
        weights.set(as_operand(update.weights, step));
      };
      const Value first_full = maximum(tile.keys.partial, 1);
      if (!has_one_partial_block(p, config)) {
        k.loop(1, first_full, 1, [&](Value step) { overlapped_step(step, true); });
      }
      k.loop(first_full, tile.steps, 1, [&](Value step) { overlapped_step(step, false); });
      queries.release();

      const SharedTile last_values = acquire_values(tile.steps - 1);
      k.mma(out, weights.get(), last_values, true);
      const Value real_rows = sequence.queries.length - top;
      (p.is_ragged() ? lse.masked(k.column_indices(rows) < real_rows) : lse)
          .store(layout.per_query(sequence, tile.head, top), transpose(softmax.lse()));
      k.mma_wait(0);
      values.release();
      const Value normaliser = softmax.normaliser() * value_scale;
      for (int column = 0; column < width; column += panel.columns) {
        const Index at = layout.at(sequence, Side::queries, tile.head, top, column);
        const Value result = slice(out, 0, column, panel) * normaliser;
        std::vector<RowWriter::Result> results = {{o, at, cast(p.element, result)}};
        if (quantized) quantized->add_to(results, at, to_fp8->scale(result, real_rows));
        row_writer.store(real_rows, results);
      }
    });
    if (quantized) to_fp8->finish();
    writer.drain();
  });
  return k.finish();
}

}  // namespace

Plan build_forward(const AttentionForward& problem, const Config& config, const Target& target) {
  Plan plan;
  if (problem.is_ragged()) {
    plan = list_work(problem, config, Side::queries);
    std::vector<Output> outputs = {{"o", problem.element, Side::queries}};
    if (problem.quantize) outputs.push_back({"y", problem.format, Side::queries});
    plan.kernels.push_back(zero_padding(problem, outputs));
  }
  plan.kernels.push_back(forward(problem, config, target));
  return plan;
}

}  // namespace octile::ops::attention
