// A work tile is one block of keys, whose gradients stay in registers while the queries go by.
// Scores are computed transposed, keys by queries, so that they feed those two products from
// registers. The queries' gradient is summed in an f32 workspace.
#include <numbers>

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/schedule/barriers.h"
#include "octile/compiler/schedule/pipeline.h"
#include "octile/compiler/schedule/tile_writer.h"
#include "octile/ops/attention/foreign_rows.h"
#include "octile/ops/attention/score.h"
#include "octile/ops/attention/work_tiles.h"
#include "octile/ops/dropout.h"

namespace octile::ops::attention {
namespace {

using namespace ir;
using namespace schedule;

constexpr int kWarpRows = kConsumerRows / kConsumerWarps;

struct KeyTile : WorkTile {
  Blocks queries;  // for each head of the group, in each pass
  Value steps;
};

// One consumer's part of a matrix.
struct Part {
  Value row, column;
  Shape shape;

  Part(Value consumer, int consumers, Shape whole, int divided_axis) : shape(whole) {
    shape[divided_axis] /= consumers;
    row = consumer * (divided_axis == 0 ? shape.rows : 0);
    column = consumer * (divided_axis == 1 ? shape.columns : 0);
  }
  [[nodiscard]] SharedTile of(const SharedTile& whole) const {
    return whole.rows(row, shape.rows).columns(column, shape.columns);
  }
};

// The softmax's weights, and the gradient of the scores behind them. Everything is rounded early,
// since there are no registers to keep a second, exact form.
class Weights {
 public:
  using Drop = std::function<Value(Value)>;

  Weights(DType element, Value exact, const std::optional<Value>& derivative, const Drop& drop) {
    const auto rounded = [&](Value x) {
      const Value all = cast(element, x);
      return Rounded{all, drop ? std::optional(cast(element, drop(x))) : std::nullopt};
    };
    weights_ = rounded(exact);
    slopes_ = derivative ? rounded(exact * *derivative) : weights_;
  }

  // What the values were weighed by.
  [[nodiscard]] Value applied() const { return weights_.survivors.value_or(weights_.all); }
  [[nodiscard]] Value d_scores(Value d_weights, Value delta) const {
    const Value all = cast(f32, slopes_.all);
    return cast(slopes_.all.element(), slopes_.survivors
                                           ? cast(f32, *slopes_.survivors) * d_weights - all * delta
                                           : all * (d_weights - delta));
  }

 private:
  struct Rounded {
    Value all;
    std::optional<Value> survivors;  // of dropout
  };
  Rounded weights_, slopes_;
};

// A loop, unless it would run once.
void repeat(Builder& k, int count, const std::function<void(Value)>& body) {
  if (count == 1) return body(k.constant(0));
  k.loop(0, count, 1, body);
}

class Backward {
 public:
  Backward(const AttentionShape& p, const Config& config, const Target& target)
      : p_(p), config_(config), target_(target) {}

  Kernel build() {
    const WorkTiles work = schedule_work(k_, p_, config_, target_, layout_, Side::keys);
    const auto locate = [&](Value round) {
      const WorkTile tile = work.locate(round);
      Blocks blocks = visibility_.blocks(tile.sequence, tile.first, config_.keys, config_.queries);
      // If the masked loop is sure to run, the other one reuses its addresses.
      if (has_spare_registers()) blocks.partial = maximum(blocks.partial, 1);
      return KeyTile{tile, blocks, blocks.count * (p_.group * config_.passes)};
    };
    pipeline_.run(work.rounds, locate, [&](Value index, const auto& each_tile) {
      Consumer consumer(*this, index);
      each_tile([&](const KeyTile& tile) { take(consumer, tile); });
      consumer.writer.drain();
    });
    return k_.finish();
  }

 private:
  // Consumers divide the keys. Where a head is too wide for that, they divide the queries of the
  // scores and the columns of every gradient, and the weights then pass through shared memory too.
  struct Consumer {
    Part scores, key_gradients, query_gradient;
    ConsumerBarrier barrier;
    RowEraser eraser;
    TileWriter writer;

    Consumer(Backward& b, Value index) : Consumer(b.k_, b.config_, b.target_, index, b.columns_) {}
    Consumer(Builder& k, const Config& c, const Target& target, Value index, int columns)
        : scores(index, c.consumers, {c.keys, c.queries}, c.split_columns),
          key_gradients(index, c.consumers, {c.keys, columns}, c.split_columns),
          query_gradient(index, c.consumers, {c.queries, columns},
                         c.queries / c.consumers < kConsumerRows),
          barrier(k, c.consumers),
          eraser(index, c.consumers, barrier),
          writer(k, target, index, c.consumers, 1) {}
  };

  // What stays the same while the queries go by.
  struct Pass {
    const KeyTile& tile;
    SharedTile keys, values;
    Value column;  // the first of the gradients'
    Variable d_keys, d_values;
  };
  using Sheet = std::optional<DropoutMask::Sheet>;

  [[nodiscard]] bool has_spare_registers() const {
    return p_.causal && p_.window == 0 && !p_.is_ragged() && !p_.mask && !score_mod_ &&
           width_ < kLargestHead;
  }

  Global heads(const char* name) { return k_.input(name, p_.element, head_extents(p_)); }
  Global per_query(const char* name, const char* aligned_name) {
    return k_.input(p_.is_ragged() ? aligned_name : name, f32, {dynamic, dynamic, dynamic});
  }

  Stream& key_stream() {
    const auto origin = [this](const KeyTile& tile, Value) {
      return layout_.at(tile.sequence, Side::keys, tile.head, tile.first);
    };
    const Shape block{config_.keys, width_};
    return pipeline_.stream("keys", Cadence::once_before, config_.kept_stages,
                            {{key_, block, origin}, {v_, block, origin}});
  }

  Stream& query_stream() {
    const auto head_and_start = [this](const KeyTile& tile, Value step) {
      const bool has_one_lap = p_.group * config_.passes == 1;
      const Value lap = has_one_lap ? k_.constant(0) : step / tile.queries.count;
      return std::pair{tile.head * p_.group + (config_.passes == 1 ? lap : lap % p_.group),
                       tile.queries.start(step - lap * tile.queries.count)};
    };
    const auto origin = [=, this](const KeyTile& tile, Value step) {
      const auto [head, start] = head_and_start(tile, step);
      return layout_.at(tile.sequence, Side::queries, head, start);
    };
    const auto row_origin = [=, this](const KeyTile& tile, Value step) {
      const auto [head, start] = head_and_start(tile, step);
      return layout_.per_query_aligned(tile.sequence, head, start);
    };
    const Shape block{config_.queries, width_}, row{1, config_.queries};
    return pipeline_.stream("queries", Cadence::every_step, config_.stages,
                            {{q_, block, origin},
                             {d_o_, block, origin},
                             {lse_, row, row_origin},
                             {delta_, row, row_origin}});
  }

  void take(Consumer& consumer, const KeyTile& tile) {
    const std::vector<SharedTile> kept = keys_.acquire();
    if (layout_.has_foreign_rows(Side::keys)) {
      consumer.eraser.erase(kept, tile.sequence.keys.length - tile.first);
    }
    repeat(k_, config_.passes, [&](Value number) {
      const auto zeros = [&] {
        return k_.variable(k_.full({f32, consumer.key_gradients.shape}, 0));
      };
      const Pass pass{tile, kept[0], kept[1], number * columns_, zeros(), zeros()};
      k_.loop(0, p_.group, 1, [&](Value member) {
        const Value head = tile.head * p_.group + member;
        const Sheet sheet =
            dropout_ ? Sheet(dropout_->sheet(tile.sequence.index * q_.extent(1) + head)
                                 .from(consumer.scores.column, tile.first + consumer.scores.row))
                     : Sheet();
        const auto visit = [&](const Operand& begin, Value end, bool partial) {
          k_.loop(begin, end, 1, [&](Value block) {
            step(consumer, pass, head, sheet, tile.queries.start(block), partial);
          });
        };
        visit(0, tile.queries.partial, true);
        visit(tile.queries.partial, tile.queries.count, false);
      });
      k_.when(number == config_.passes - 1, [&] { keys_.release(); });
      store_gradients(consumer, pass);
    });
  }

  Variable start_product(const SharedTile& a, const SharedTile& b) {
    // Too few rows for an mma, where shared memory is too small for more.
    if (a.shape().rows < kWarpRows) return k_.variable(dot(a.load(), b.load()));
    const Variable product = k_.undefined_variable({f32, {a.shape().rows, b.shape().columns}});
    k_.mma(product, a, b, false);
    return product;
  }

  // `site` is that of `products`, and starts at query `first`.
  Weights weigh(Value products, const SharedTile& lse, const Site& site, Value first, bool partial,
                const Weights::Drop& drop) {
    Score score = score_mod_ ? score_mod_(products * softmax_scale(p_), site) : Score{products};
    score.value = broadcast(score.value, products.shape());
    if (partial) {
      const Value seen = visibility_.sees(site, first);
      score.value = select(seen, score.value, kHidden);
      if (score.derivative && p_.score) score.derivative = select(seen, *score.derivative, 0.0F);
    }
    const float to_exponent = score_mod_ ? std::numbers::log2e_v<float> : exponent_scale(p_);
    const Value exponent = score.value * to_exponent;
    return {p_.element, exp2(exponent - statistic(lse, site, partial)), score.derivative, drop};
  }

  // The LSE or delta of each query. A foreign query's may be anything.
  [[nodiscard]] Value statistic(const SharedTile& row, const Site& site, bool partial) const {
    if (!partial || !p_.is_ragged()) return row.load();
    return select(site.query < site.sequence.queries.length, row.load(), 0.0F);
  }

  void step(Consumer& consumer, const Pass& pass, Value head, const Sheet& sheet, Value start,
            bool partial) {
    const Sequence& sequence = pass.tile.sequence;
    const Part& own = consumer.scores;
    const bool splits = config_.split_columns, may_end = partial && p_.is_ragged();
    const auto [query, d_out, lse, delta] = unpack<4>(queries_.acquire());
    if (may_end) consumer.eraser.erase({query, d_out}, sequence.queries.length - start);
    // With only one buffer for each exchange, all must be done with the step before.
    if (splits) consumer.barrier.publish();

    const auto start_scores = [&](const SharedTile& by_key, const SharedTile& by_query) {
      return start_product(by_key.rows(own.row, own.shape.rows),
                           by_query.rows(own.column, own.shape.columns).transposed());
    };
    const auto own_queries = [&](const SharedTile& row) {
      return row.columns(own.column, own.shape.columns);
    };
    const auto own_columns = [&](const SharedTile& block, const Part& part) {
      return block.columns(pass.column + part.column, part.shape.columns);
    };
    const Variable products = start_scores(pass.keys, query);
    const Variable d_weights = start_scores(pass.values, d_out);

    k_.mma_wait(1);
    const Value first = start + own.column;
    const Site site = visibility_.site(sequence, head, pass.tile.first + own.row, first, own.shape);
    const auto drop = [&](Value weights) {
      return sheet->from(start, 0).apply(weights, k_.column_indices(own.shape.columns),
                                         k_.row_indices(own.shape.rows));
    };
    const Weights weights = weigh(products.get(), own_queries(lse), site, first, partial,
                                  sheet ? drop : Weights::Drop());
    const SharedTile d_out_part = own_columns(d_out, consumer.key_gradients);
    if (splits) {
      k_.mma_wait(0);
      consumer.barrier.collect();
      own.of((*all_weights_)[0]).store(weights.applied());
    } else {
      k_.mma(pass.d_values, weights.applied(), d_out_part, true);
      k_.mma_wait(1);
    }

    const Value d_scores =
        weights.d_scores(d_weights.get(), statistic(own_queries(delta), site, partial));
    const SharedTile all_d_scores =
        all_d_scores_[sides_ > 1 ? consumer.barrier.side() : k_.constant(0)];
    own.of(all_d_scores).store(d_scores);
    consumer.barrier.publish();
    consumer.barrier.collect();

    const Part& part = consumer.query_gradient;
    const Variable d_queries = start_product(
        all_d_scores.transposed().rows(part.row, part.shape.rows), own_columns(pass.keys, part));
    const SharedTile query_part = own_columns(query, consumer.key_gradients);
    if (splits) {
      k_.mma(pass.d_values, (*all_weights_)[0], d_out_part, true);
      k_.mma(pass.d_keys, all_d_scores, query_part, true);
    } else {
      k_.mma(pass.d_keys, d_scores, query_part, true);
    }
    k_.mma_wait(splits ? 2 : 1);
    add_query_gradient(consumer, pass, head, start + part.row, d_queries.get(), may_end);
    k_.mma_wait(0);
    queries_.release();
  }

  void add_query_gradient(Consumer& consumer, const Pass& pass, Value head, Value top,
                          Value gradient, bool may_end) {
    const Sequence& sequence = pass.tile.sequence;
    const Part& part = consumer.query_gradient;
    // The widest heads leave shared memory for only a narrow panel.
    const Shape panel{part.shape.rows, config_.split_columns ? 32 : part.shape.columns};
    for (int column = 0; column < part.shape.columns; column += panel.columns) {
      Value tile = slice(gradient, 0, column, panel);
      // A foreign row is zero already, unless this sequence has a NaN of its own.
      if (may_end)
        tile = select(k_.row_indices(panel.rows) < sequence.queries.length - top, tile, 0.0F);
      consumer.writer.add(
          d_q_sum_,
          layout_.at(sequence, Side::queries, head, top, pass.column + part.column + column), tile);
      consumer.writer.flush();
    }
  }

  void store_gradients(Consumer& consumer, const Pass& pass) {
    const Part& part = consumer.key_gradients;
    const Sequence& sequence = pass.tile.sequence;
    const Value top = pass.tile.first + part.row;
    const RowWriter writer(p_, target_, consumer.writer, /*staged=*/!config_.split_columns);
    const Shape panel = result_panel(p_, part.shape.rows, target_);
    const Value value_scale = dropout_ ? dropout_->scale() : k_.constant(1.0F);
    const Value key_scale = value_scale * softmax_scale(p_);
    for (int column = 0; column < part.shape.columns; column += panel.columns) {
      const Index at =
          layout_.at(sequence, Side::keys, pass.tile.head, top, pass.column + part.column + column);
      const auto scaled = [&](const Variable& gradient, Value scale) {
        return cast(p_.element, slice(gradient, 0, column, panel) * scale);
      };
      writer.store(sequence.keys.length - top, {{d_k_, at, scaled(pass.d_keys, key_scale)},
                                                {d_v_, at, scaled(pass.d_values, value_scale)}});
    }
  }

  const AttentionShape& p_;
  const Config& config_;
  const Target& target_;
  const int width_ = tile_width(p_);
  const int columns_ = width_ / config_.passes;
  const int sides_ = config_.consumers > 1 && !config_.split_columns ? 2 : 1;

  Builder k_{"attention_backward", {.warps = std::min(config_.keys, kConsumerRows) / kWarpRows}};
  const Global q_ = heads("q"), key_ = heads("k"), v_ = heads("v"), d_o_ = heads("d_o");
  const Global lse_ = per_query("log_sum", "aligned_lse"),
               delta_ = per_query("delta", "aligned_delta");
  const Global d_q_sum_ = k_.output("d_q_sum", f32, head_extents(p_));
  const Global d_k_ = k_.output("d_k", p_.element, head_extents(p_));
  const Global d_v_ = k_.output("d_v", p_.element, head_extents(p_));
  const Layout layout_{k_, p_, q_, key_};
  const Visibility visibility_{mask_of(k_, p_), Side::keys};
  const ScoreMod score_mod_ = score_mod_of(k_, p_.soft_cap, p_.score, p_.element);
  const std::optional<DropoutMask> dropout_ =
      p_.dropout ? std::optional(DropoutMask(k_)) : std::nullopt;

  Pipeline<KeyTile> pipeline_{k_, target_, {.consumers = config_.consumers, .lean_producer = true}};
  Stream& keys_ = key_stream();
  Stream& queries_ = query_stream();
  const Type exchanged_{p_.element, {config_.keys, config_.queries}};
  const Shared all_d_scores_ = k_.shared("d_scores", exchanged_, sides_);
  const std::optional<Shared> all_weights_ =
      config_.split_columns ? std::optional(k_.shared("weights", exchanged_)) : std::nullopt;
};

}  // namespace

Kernel backward_kernel(const AttentionShape& shape, const Config& config, const Target& target) {
  return Backward(shape, config, target).build();
}

}  // namespace octile::ops::attention
