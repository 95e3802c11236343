// A step has five products: the scores and the weights' gradient, and from those the gradients of
// the values, the keys and the queries. The last sums over keys, so the scores' gradient reaches it
// through shared memory.
#include "octile/compiler/ir/functions.h"
#include "octile/compiler/schedule/sink.h"
#include "octile/ops/attention/backward.h"

namespace octile::ops::attention {
namespace {

using namespace ir;
using namespace schedule;

Variable start_product(Builder& k, const SharedTile& a, const SharedTile& b) {
  // Too few rows for an mma, where shared memory is too small for more.
  if (a.shape().rows < kConsumerRows / kConsumerWarps) return k.variable(dot(a.load(), b.load()));
  const Variable product = k.undefined_variable({f32, {a.shape().rows, b.shape().columns}});
  k.mma(product, a, b, false);
  return product;
}

Value real_queries(const ScoreTile& block) {
  return block.sequence.queries.length - block.first_query;
}

// Whether the block may run past its sequence, into foreign rows.
bool may_end(const Backward& b, const ScoreTile& block) { return block.partial && b.p.is_ragged(); }

// In the queries' gradient a foreign row is zero already, unless this sequence has a NaN of its
// own.
Value first_rows(Value gradient, Value count) {
  return select(gradient.builder().row_indices(gradient.shape().rows) < count, gradient, 0.0F);
}

ScoreTile part_of(ScoreTile block, const Part& part) {
  block.first_key = block.first_key + part.row;
  block.first_query = block.first_query + part.column;
  block.shape = part.shape;
  return block;
}

Stream& stream_of(Backward& b, const char* name, int stages, const std::vector<Global>& tensors) {
  std::vector<Backward::Pipeline::Source> sources;
  sources.reserve(tensors.size());
  for (const Global& tensor : tensors) sources.push_back(b.each_step(tensor));
  return b.pipeline.stream(name, Cadence::every_step, stages, sources);
}

// Before Hopper there is one consumer, and a product ends before anything else starts.
class InOrder final : public Mainloop {
 public:
  explicit InOrder(Backward& b)
      : b_(b),
        queries_(stream_of(b, "queries", b.config.stages, {b.q, b.d_o, b.lse, b.delta})),
        d_scores_(b.k.shared("d_scores", {b.p.element, {b.config.keys, b.config.queries}})) {}

  void step(const Pass& pass, const ScoreTile& block, Value /*follows*/) override {
    Builder& k = b_.k;
    const auto [query, d_out, lse, delta] = unpack<4>(queries_.acquire());
    if (may_end(b_, block)) pass.eraser.erase({query, d_out}, real_queries(block));
    const auto own_columns = [&](const SharedTile& tile) {
      return tile.columns(pass.column, pass.d_keys.type().shape.columns);
    };
    const Variable products = start_product(k, pass.keys, query.transposed());
    const Variable d_weights = start_product(k, pass.values, d_out.transposed());
    k.mma_wait(0);
    const Weights weights = b_.softmax.weigh(products.get(), b_.softmax.statistic(lse, block),
                                             block, /*keeps_exact=*/false);
    k.mma(pass.d_values, weights.applied(), own_columns(d_out), true);
    const Value d_scores = weights.d_scores(d_weights.get(), b_.softmax.statistic(delta, block));
    d_scores_[0].store(d_scores);
    k.sync();

    const Variable d_queries = start_product(k, d_scores_[0].transposed(), own_columns(pass.keys));
    k.mma(pass.d_keys, d_scores, own_columns(query), true);
    k.mma_wait(0);
    b_.d_q_sum.atomic(
        Combiner::add,
        b_.layout.at(block.sequence, Side::queries, block.head, block.first_query, pass.column),
        may_end(b_, block) ? first_rows(d_queries.get(), real_queries(block)) : d_queries.get());
    queries_.release();
  }

 private:
  Backward& b_;
  Stream& queries_;
  Shared d_scores_;
};

// On Hopper, consumers divide the queries' gradient, and each sends its part away in panels.
class QueryGradient {
 public:
  explicit QueryGradient(Backward& b)
      : b_(b),
        sink_(b.pipeline.sink(b.d_q_sum, panel_, std::max(b.width / b.config.consumers / kPanel, 1),
                              [this](const KeyTile& tile, Value consumer, Value number) {
                                return origin(tile, consumer, number);
                              })) {}

  // `d_scores` is queries by keys.
  [[nodiscard]] Variable start(const Pass& pass, const SharedTile& d_scores, int panel = 0) const {
    const Part part = part_of(pass.consumer);
    const SharedTile left = d_scores.rows(part.row, panel_.rows);
    const SharedTile right = pass.keys.columns(part.column + panel * kPanel, panel_.columns);
    return is_transposed_ ? start_product(b_.k, right.transposed(), left.transposed())
                          : start_product(b_.k, left, right);
  }

  // What the sink takes. `real` is how many of the block's queries are not foreign.
  [[nodiscard]] Value result(const Pass& pass, Value product,
                             const std::optional<Value>& real) const {
    const Value gradient = is_transposed_ ? transpose(product) : product;
    return real ? first_rows(gradient, *real - part_of(pass.consumer).row) : gradient;
  }

  [[nodiscard]] const Sink& sink() const { return sink_; }

 private:
  static constexpr int kPanel = kConsumerRows;  // columns

  [[nodiscard]] Part part_of(Value consumer) const {
    return {consumer, b_.config.consumers, {b_.config.queries, b_.width}, divided_axis_};
  }

  [[nodiscard]] Index origin(const KeyTile& tile, Value consumer, Value number) const {
    const Part part = part_of(consumer);
    const int panels = part.shape.columns / panel_.columns;
    const auto [head, first] = b_.order.at(tile, number / panels);
    return b_.layout.at(tile.sequence, Side::queries, head, first + part.row,
                        part.column + number % panels * kPanel);
  }

  Backward& b_;
  // The product's transpose goes to shared memory without bank conflicts, where the product itself
  // would take twice as long.
  const bool is_transposed_ = b_.width >= kPanel;
  const int divided_axis_ = b_.width > kPanel || (!is_transposed_ && b_.config.queries == kPanel);
  const Shape panel_{b_.config.queries / (divided_axis_ == 0 ? b_.config.consumers : 1),
                     std::min(b_.width / (divided_axis_ == 1 ? b_.config.consumers : 1), kPanel)};
  const Sink& sink_;
};

// Consumers divide the keys. The queries' gradient needs the scores of both, so it follows a step
// behind. Then neither waits for the other, and one's softmax overlaps the other's products.
class SplitKeys final : public Mainloop {
 public:
  explicit SplitKeys(Backward& b)
      : b_(b),
        queries_(stream_of(b, "queries", b.config.stages, {b.q, b.d_o, b.lse, b.delta})),
        d_scores_(b.k.shared("d_scores", {b.p.element, {b.config.queries, b.config.keys}}, 2)),
        d_queries_(b) {}

  void enter(Value consumer) override {
    exchange_.emplace(b_.k, b_.config.consumers);
    // A branch would make the assembler serialise the products, so a first step multiplies whatever
    // came before, and drops the result.
    const Part own = own_scores(consumer);
    own.of(side(b_.k.constant(0))).store(b_.k.full({b_.p.element, own.shape}, 0));
  }

  void begin(const Pass& /*pass*/) override {
    if (b_.p.is_ragged()) real_before_ = b_.k.variable(0);
    exchange_->publish();
  }

  void step(const Pass& pass, const ScoreTile& block, Value follows) override {
    Builder& k = b_.k;
    const Part own = own_scores(pass.consumer);
    const ScoreTile scores = part_of(block, own);
    const auto [query, d_out, lse_row, delta_row] = unpack<4>(queries_.acquire());
    if (may_end(b_, block)) pass.eraser.erase({query, d_out}, real_queries(block));
    const auto start_scores = [&](const SharedTile& by_key, const SharedTile& by_query) {
      return start_product(k, by_key.rows(own.row, own.shape.rows), by_query.transposed());
    };
    const Variable products = start_scores(pass.keys, query);
    const Variable d_weights = start_scores(pass.values, d_out);

    // Products keep shared memory so busy that a load should start early, if there are registers.
    const bool has_room = b_.softmax.is_plain() && !may_end(b_, block);
    const bool loads_early = has_room && own.shape.columns <= kConsumerRows;
    const auto wait_and_load = [&](int pending, const SharedTile& row, bool early) {
      if (!early) k.mma_wait(pending);
      const Value statistic = b_.softmax.statistic(row, scores);
      if (early) k.mma_wait(pending);
      return statistic;
    };
    const Value lse = wait_and_load(1, lse_row, loads_early);
    const Weights weights = b_.softmax.weigh(products.get(), lse, scores, /*keeps_exact=*/has_room);
    const Value delta = wait_and_load(0, delta_row, loads_early && !b_.p.is_ragged());
    const Value d_scores = weights.d_scores(d_weights.get(), delta);
    exchange_->collect();
    own.of(side(exchange_->side())).store(d_scores);

    k.mma(pass.d_values, weights.applied(), d_out, true);
    const Variable d_queries = start_step_before(pass);
    k.mma(pass.d_keys, d_scores, query, true);
    k.mma_wait(1);
    const Value gradient = result(pass, d_queries, may_end(b_, block));
    k.when(follows, [&] { d_queries_.sink().stage(gradient); });
    exchange_->publish();
    k.when(follows, [&] { d_queries_.sink().commit(); });
    if (real_before_) real_before_->set(real_queries(block));
    k.mma_wait(0);
    queries_.release();
  }

  void end(const Pass& pass) override {
    exchange_->collect();
    const Variable d_queries = start_step_before(pass);
    b_.k.mma_wait(0);
    d_queries_.sink().put(result(pass, d_queries, b_.p.is_ragged()));
  }

 private:
  [[nodiscard]] SharedTile side(Value number) const { return d_scores_[number].transposed(); }
  [[nodiscard]] Part own_scores(Value consumer) const {
    return {consumer, b_.config.consumers, {b_.config.keys, b_.config.queries}, 0};
  }
  [[nodiscard]] Variable start_step_before(const Pass& pass) const {
    return d_queries_.start(pass, side(exchange_->side() ^ 1).transposed());
  }
  [[nodiscard]] Value result(const Pass& pass, const Variable& product, bool masks) const {
    return d_queries_.result(pass, product.get(),
                             masks ? std::optional(real_before_->get()) : std::nullopt);
  }

  Backward& b_;
  Stream& queries_;
  Shared d_scores_;
  QueryGradient d_queries_;
  std::optional<ConsumerBarrier> exchange_;
  std::optional<Variable> real_before_;  // the real queries of the step before
};

// The widest heads' gradients fit the registers only if consumers divide their columns. They then
// divide the queries of the scores, and the weights pass through shared memory too. That has room
// for just one stage of dO, and for half of the queries' gradient, whose other half leaves a step
// late.
class SplitColumns final : public Mainloop {
 public:
  explicit SplitColumns(Backward& b)
      : b_(b),
        queries_(stream_of(b, "queries", b.config.stages, {b.q, b.lse, b.delta})),
        d_outs_(stream_of(b, "d_outs", 1, {b.d_o})),
        weights_(b.k.shared("weights", {b.p.element, {b.config.keys, b.config.queries}}, 2)),
        d_scores_(b.k.shared("d_scores", {b.p.element, {b.config.keys, b.config.queries}}, 2)),
        d_queries_(b) {}

  void enter(Value /*consumer*/) override { exchange_.emplace(b_.k, b_.config.consumers); }

  void begin(const Pass& /*pass*/) override {
    late_half_ = b_.k.variable(b_.k.full({f32, {b_.config.queries, kConsumerRows}}, 0));
  }

  void step(const Pass& pass, const ScoreTile& block, Value follows) override {
    Builder& k = b_.k;
    const Part own(pass.consumer, b_.config.consumers, block.shape, 1);
    const ScoreTile scores = part_of(block, own);
    const auto start_scores = [&](const SharedTile& by_key, const SharedTile& by_query) {
      if (may_end(b_, block)) pass.eraser.erase({by_query}, real_queries(block));
      return start_product(k, by_key, by_query.rows(own.column, own.shape.columns).transposed());
    };
    const auto statistic = [&](const SharedTile& row) {
      return b_.softmax.statistic(row.columns(own.column, own.shape.columns), scores);
    };
    // While products run, the assembler would wait for them in a branch that reads a result.
    if (block.partial) k.when(follows, [&] { d_queries_.sink().put(late_half_->get()); });
    const auto [query, lse, delta] = unpack<3>(queries_.acquire());
    const Variable products = start_scores(pass.keys, query);
    const SharedTile d_out = d_outs_.acquire()[0];
    const Variable d_weights = start_scores(pass.values, d_out);
    if (!block.partial) d_queries_.sink().put(late_half_->get());

    const SharedTile all_weights = weights_[exchange_->side()];
    const SharedTile all_d_scores = d_scores_[exchange_->side()];
    k.mma_wait(1);
    const Weights weights =
        b_.softmax.weigh(products.get(), statistic(lse), scores, b_.softmax.is_plain());
    own.of(all_weights).store(weights.applied());
    k.mma_wait(0);
    own.of(all_d_scores).store(weights.d_scores(d_weights.get(), statistic(delta)));
    exchange_->publish();
    exchange_->collect();

    const int columns = pass.d_keys.type().shape.columns;
    const auto real = may_end(b_, block) ? std::optional(real_queries(block)) : std::nullopt;
    k.mma(pass.d_values, all_weights, d_out.columns(pass.column, columns), true);
    const Variable first_half = d_queries_.start(pass, all_d_scores.transposed(), 0);
    k.mma_wait(1);
    d_outs_.release();
    k.mma(pass.d_keys, all_d_scores, query.columns(pass.column, columns), true);
    k.mma_wait(1);
    d_queries_.sink().put(d_queries_.result(pass, first_half.get(), real));
    const Variable second_half = d_queries_.start(pass, all_d_scores.transposed(), 1);
    k.mma_wait(1);
    queries_.release();
    k.mma_wait(0);
    late_half_->set(d_queries_.result(pass, second_half.get(), real));
  }

  void end(const Pass& /*pass*/) override { d_queries_.sink().put(late_half_->get()); }

 private:
  Backward& b_;
  Stream& queries_;
  Stream& d_outs_;
  Shared weights_, d_scores_;
  QueryGradient d_queries_;
  std::optional<ConsumerBarrier> exchange_;
  std::optional<Variable> late_half_;
};

}  // namespace

std::unique_ptr<Mainloop> make_mainloop(Backward& backward) {
  if (!backward.target.has(Feature::wgmma)) return std::make_unique<InOrder>(backward);
  if (backward.config.split_columns) return std::make_unique<SplitColumns>(backward);
  return std::make_unique<SplitKeys>(backward);
}

}  // namespace octile::ops::attention
