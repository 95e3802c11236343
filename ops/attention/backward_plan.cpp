// The plain kernels around the backward pass's main one, and their workspaces.
#include "octile/compiler/ir/functions.h"
#include "octile/ops/attention/foreign_rows.h"
#include "octile/ops/attention/work_tiles.h"
#include "octile/ops/dropout.h"

namespace octile::ops::attention {
namespace {

using namespace ir;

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
Kernel prepare(const AttentionShape& p) {
  Builder k("attention_backward_prepare");
  const Global o = k.input("o", p.element, head_extents(p));
  const Global d_o = k.input("d_o", p.element, head_extents(p));
  const Global delta = k.output("delta", f32, kPerQuery);
  const Global d_q_sum = k.output("d_q_sum", f32, head_extents(p));

  const Rows rows(k, p, o);
  const Value products = sum(rows.load(o) * rows.load(d_o), 1);
  const Value kept = p.dropout ? 1.0F - DropoutMask(k).rate() : k.constant(1.0F);
  delta.store({rows.batch, rows.head, rows.first}, transpose(products * kept));
  d_q_sum.store(rows.origin(), k.full({f32, rows.shape}, 0));
  return k.finish();
}

Kernel finish_queries(const AttentionShape& p) {
  Builder k("attention_backward_finish");
  const Global d_q_sum = k.input("d_q_sum", f32, head_extents(p));
  const Global d_q = k.output("d_q", p.element, head_extents(p));

  const Rows rows(k, p, d_q);
  const Value sums = rows.load(d_q_sum);
  const Value boost = p.dropout ? DropoutMask(k).scale() : k.constant(1.0F);
  d_q.store(rows.origin(), cast(p.element, sums * (boost * softmax_scale(p))));
  return k.finish();
}

Kernel sum_splits(const AttentionShape& p, int splits) {
  Builder k("attention_backward_sum_splits");
  const std::array sums = {std::pair{k.input("d_k_parts", f32, head_extents(p)),
                                     k.output("d_k", p.element, head_extents(p))},
                           std::pair{k.input("d_v_parts", f32, head_extents(p)),
                                     k.output("d_v", p.element, head_extents(p))}};
  const Rows rows(k, p, sums[0].second);
  for (const auto& [parts, whole] : sums) {
    const Variable total = k.variable(k.full({f32, rows.shape}, 0));
    k.loop(rows.head * splits, (rows.head + 1) * splits, 1, [&](Value part) {
      total.set(total + parts.load({rows.batch, part, rows.first, 0}, rows.shape));
    });
    whole.store(rows.origin(), cast(p.element, total));
  }
  return k.finish();
}

// A ragged batch's sequences start on any row, where TMA cannot start a row of numbers.
Kernel align_statistics(const AttentionShape& p) {
  constexpr Shape kTile{4, 1024};  // heads by queries
  Builder k("attention_backward_align", {.warps = 8});
  const Layout layout = Layout::of(k, p);
  const std::array copies = {
      std::pair{k.input("log_sum", f32, kPerQuery), k.output("aligned_lse", f32, kPerQuery)},
      std::pair{k.input("delta", f32, kPerQuery), k.output("aligned_delta", f32, kPerQuery)}};
  k.grid(layout.sequences(), ceil_div(layout.tensor(Side::queries).extent(1), kTile.rows));

  const Sequence sequence = layout.sequence(k.program_id(0));
  const Value head = k.program_id(1) * kTile.rows;
  k.loop(0, sequence.queries.length, kTile.columns, [&](Value first) {
    const Value is_real = k.column_indices(kTile.columns) < sequence.queries.length - first;
    for (const auto& [from, to] : copies) {
      const Value tile = from.masked(is_real).load(layout.per_query(sequence, head, first), kTile);
      to.masked(is_real).store(layout.per_query_aligned(sequence, head, first), tile);
    }
  });
  return k.finish();
}

// The first `axes` extents of `q`.
auto like_q(int axes) {
  return [axes](std::span<const Argument> arguments) {
    const auto& extents = tensor_argument(arguments, "q").extents;
    return Extents(extents.begin(), extents.begin() + axes);
  };
}

}  // namespace

Plan build_backward(const AttentionBackward& shape, const Config& config, const Target& target) {
  Plan plan = shape.is_ragged() ? list_work(shape, config, Side::keys) : Plan();
  plan.kernels.push_back(prepare(shape));
  plan.workspaces.push_back({"delta", f32, like_q(3)});
  if (!shape.leaves_d_q_sum) plan.workspaces.push_back({"d_q_sum", f32, like_q(4)});
  if (shape.is_ragged()) {
    const auto aligned = [packed = shape.packed](std::span<const Argument> arguments) {
      Extents extents = like_q(3)(arguments);
      if (packed) extents[2] += Layout::kAlignedQueries * packed_sequences(arguments);
      return extents;
    };
    plan.workspaces.push_back({"aligned_lse", f32, aligned});
    plan.workspaces.push_back({"aligned_delta", f32, aligned});
    plan.kernels.push_back(align_statistics(shape));
    plan.kernels.push_back(zero_padding(
        shape, {{"d_k", shape.element, Side::keys}, {"d_v", shape.element, Side::keys}}));
  }
  plan.kernels.push_back(backward_kernel(shape, config, target));
  if (config.splits > 1) {
    const auto parts = [splits = config.splits](std::span<const Argument> arguments) {
      const auto& keys = tensor_argument(arguments, "k").extents;
      return Extents{keys[0], keys[1] * splits, keys[2], keys[3]};
    };
    for (const char* name : {"d_k_parts", "d_v_parts"})
      plan.workspaces.push_back({name, f32, parts});
    plan.kernels.push_back(sum_splits(shape, config.splits));
  }
  if (!shape.leaves_d_q_sum) plan.kernels.push_back(finish_queries(shape));
  return plan;
}

}  // namespace octile::ops::attention
