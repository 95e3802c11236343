// A work tile is one block of keys, whose gradients stay in registers while the queries go by.
// Scores are computed transposed, keys by queries, so that they feed those two products from
// registers. The queries' gradient is summed in an f32 workspace.
#include "octile/ops/attention/backward.h"

#include "octile/compiler/ir/functions.h"

namespace octile::ops::attention {

using namespace ir;
using namespace schedule;

namespace {

Global per_query(Builder& k, const char* name) {
  return k.input(name, f32, {dynamic, dynamic, dynamic});
}

Global key_gradient(Builder& k, const std::string& name, const AttentionShape& p,
                    const Config& config) {
  return config.splits == 1 ? k.output(name, p.element, head_extents(p))
                            : k.output(name + "_parts", f32, head_extents(p));
}

// A loop, unless it would run once.
void repeat(Builder& k, int count, const std::function<void(Value)>& body) {
  if (count == 1) return body(k.constant(0));
  k.loop(0, count, 1, body);
}

KeyTile key_tile(const Backward& b, const WorkTile& tile) {
  Blocks blocks = b.visibility.blocks(tile.sequence, tile.first, b.config.keys, b.config.queries);
  // Only the masked loop knows a pass's first step from the others. There is always a block, but an
  // assembler that saw so would hold the masked loop's addresses in registers for the other one.
  blocks.partial = maximum(blocks.partial, minimum(blocks.count, 1));
  return b.order.of(tile, blocks);
}

Stream& key_stream(Backward& b) {
  const auto origin = [&b](const KeyTile& tile, Value) {
    return b.layout.at(tile.sequence, Side::keys, tile.head / b.config.splits, tile.first);
  };
  const Shape block{b.config.keys, b.width};
  return b.pipeline.stream("keys", Cadence::once_before, b.config.kept_stages,
                           {{b.key, block, origin}, {b.v, block, origin}});
}

class Consumer {
 public:
  Consumer(Backward& b, Mainloop& mainloop, Stream& keys, Value index)
      : b_(b),
        mainloop_(mainloop),
        keys_(keys),
        index_(index),
        part_(index, b.config.consumers, {b.config.keys, b.width / b.config.passes},
              b.config.split_columns),
        eraser_(b.k, index, b.layout.has_foreign_rows(Side::keys) ? b.config.consumers : 1),
        writer_(b.k, b.target, index, b.config.consumers, 1) {
    mainloop.enter(index);
  }

  void take(const KeyTile& tile) {
    Builder& k = b_.k;
    const std::vector<SharedTile> kept = keys_.acquire();
    if (b_.layout.has_foreign_rows(Side::keys)) {
      eraser_.erase(kept, tile.sequence.keys.length - tile.first);
    }
    repeat(k, b_.config.passes, [&](Value number) {
      const auto zeros = [&] { return k.variable(k.full({f32, part_.shape}, 0)); };
      const Value column = number * part_.shape.columns + part_.column;
      const Pass pass{index_, eraser_, kept[0], kept[1], column, zeros(), zeros()};
      mainloop_.begin(pass);
      repeat(k, b_.order.laps(), [&](Value lap) { run_lap(tile, pass, lap); });
      mainloop_.end(pass);
      k.when(number == b_.config.passes - 1, [&] { keys_.release(); });
      store_gradients(tile, pass);
    });
  }

  void finish() const { writer_.drain(); }

 private:
  void run_lap(const KeyTile& tile, const Pass& pass, Value lap) const {
    Builder& k = b_.k;
    std::optional<DropoutMask::Sheet> sheet;
    if (b_.dropout) {
      const Value head = b_.order.at(tile, lap, k.constant(0)).head;
      sheet = b_.dropout->sheet(tile.sequence.index * b_.q.extent(1) + head);
    }
    const auto visit = [&](const Operand& begin, Value end, bool partial) {
      k.loop(begin, end, 1, [&](Value step) {
        const auto [head, first] = b_.order.at(tile, lap, step);
        const Shape shape{b_.config.keys, b_.config.queries};
        mainloop_.step(pass, {tile.sequence, head, tile.first, first, shape, partial, sheet},
                       partial ? lap + step > 0 : k.constant(true));
      });
    };
    const Value steps = b_.order.steps(tile.queries.count);
    Value masked = b_.order.steps(tile.queries.partial);
    // The gradient of a sequence's last queries may leave a step late, and must be masked then.
    if (b_.p.is_ragged()) masked = minimum(masked + 1, steps);
    visit(0, masked, true);
    visit(masked, steps, false);
  }

  void store_gradients(const KeyTile& tile, const Pass& pass) {
    const AttentionShape& p = b_.p;
    const Value top = tile.first + part_.row;
    const bool has_room_to_stage = !b_.config.split_columns && b_.config.splits == 1;
    const RowWriter writer(p, b_.target, writer_, has_room_to_stage);
    const Shape panel = result_panel(p, part_.shape.rows, b_.target);
    const Value value_scale = b_.dropout ? b_.dropout->scale() : b_.k.constant(1.0F);
    const Value key_scale = value_scale * softmax_scale(p);
    for (int column = 0; column < part_.shape.columns; column += panel.columns) {
      const Index at =
          b_.layout.at(tile.sequence, Side::keys, tile.head, top, pass.column + column);
      const auto scaled = [&](const Variable& gradient, Value scale) {
        return cast(b_.d_k.element(), slice(gradient, 0, column, panel) * scale);
      };
      writer.store(tile.sequence.keys.length - top,
                   {{b_.d_k, at, scaled(pass.d_keys, key_scale)},
                    {b_.d_v, at, scaled(pass.d_values, value_scale)}});
    }
  }

  Backward& b_;
  Mainloop& mainloop_;
  Stream& keys_;
  Value index_;
  Part part_;  // of the keys' and values' gradients
  RowEraser eraser_;
  TileWriter writer_;
};

}  // namespace

Backward::Backward(const AttentionShape& shape, const Config& chosen, const Target& device)
    : p(shape),
      config(chosen),
      target(device),
      width(tile_width(p)),
      k("attention_backward",
        {.warps = std::min(config.keys, kConsumerRows) * kConsumerWarps / kConsumerRows}),
      q(k.input("q", p.element, head_extents(p))),
      key(k.input("k", p.element, head_extents(p))),
      v(k.input("v", p.element, head_extents(p))),
      d_o(k.input("d_o", p.element, head_extents(p))),
      lse(per_query(k, p.is_ragged() ? "aligned_lse" : "log_sum")),
      delta(per_query(k, p.is_ragged() ? "aligned_delta" : "delta")),
      d_q_sum(k.output("d_q_sum", f32, head_extents(p))),
      d_k(key_gradient(k, "d_k", p, config)),
      d_v(key_gradient(k, "d_v", p, config)),
      layout(k, p, q, key),
      visibility(k, p, Side::keys),
      softmax(k, p, visibility),
      dropout(p.dropout ? std::optional(DropoutMask(k)) : std::nullopt),
      order(p, config),
      pipeline(k, target, {.consumers = config.consumers, .lean_producer = true}) {}

Backward::Pipeline::Source Backward::each_step(const Global& tensor) const {
  const bool is_row = tensor.id() == lse.id() || tensor.id() == delta.id();
  const auto origin = [=, this](const KeyTile& tile, Value step) {
    const auto [head, first] = order.at(tile, step);
    return is_row ? layout.per_query_aligned(tile.sequence, head, first)
                  : layout.at(tile.sequence, Side::queries, head, first);
  };
  return {tensor, is_row ? Shape{1, config.queries} : Shape{config.queries, width}, origin};
}

Part::Part(Value consumer, int consumers, Shape whole, int divided_axis) : shape(whole) {
  shape[divided_axis] /= consumers;
  row = consumer * (divided_axis == 0 ? shape.rows : 0);
  column = consumer * (divided_axis == 1 ? shape.columns : 0);
}

SharedTile Part::of(const SharedTile& whole) const {
  return whole.rows(row, shape.rows).columns(column, shape.columns);
}

Kernel backward_kernel(const AttentionShape& shape, const Config& config, const Target& target) {
  Backward b(shape, config, target);
  Stream& keys = key_stream(b);
  const std::unique_ptr<Mainloop> mainloop = make_mainloop(b);
  const WorkTiles work = schedule_work(b.k, shape, config, target, b.layout, Side::keys);
  const auto locate = [&](Value round) { return key_tile(b, work.locate(round)); };
  b.pipeline.run(work.rounds, locate, [&](Value index, const auto& each_tile) {
    Consumer consumer(b, *mainloop, keys, index);
    each_tile([&](const KeyTile& tile) { consumer.take(tile); });
    consumer.finish();
  });
  return b.k.finish();
}

}  // namespace octile::ops::attention
