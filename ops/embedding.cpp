#include "octile/ops/embedding.h"

#include <algorithm>

#include "octile/compiler/ir/functions.h"
#include "octile/ops/tiling.h"

namespace octile::ops {
namespace {

using namespace ir;

Global declare_tokens(Builder& k) {
  return k.input("tokens", i32, {dynamic, dynamic}, size_of(i32));
}

// A column of ids. A scalar `sequence` would be an origin, and advance with the rows.
Value load_ids(const Global& tokens, Value sequence, Value positions) {
  return tokens.load({broadcast(sequence, positions.shape()), positions}, positions.shape());
}

Value scaled(const EmbeddingShape& p, Value rows) { return p.scale == 1 ? rows : rows * p.scale; }

// Adds to the table's gradient. The padding token is sent outside the table.
void scatter(const EmbeddingBackward& p, const Global& d_table, Value ids, Value column,
             Value gradient) {
  if (p.padding) ids = select(ids == d_table.builder().scalar("padding_token", i32), -1, ids);
  d_table.atomic(Combiner::add, {ids, column}, scaled(p, gradient));
}

Kernel forward_kernel(const EmbeddingForward& p, const Tiling& tiling) {
  Builder k("embedding_forward", tiling.options());
  const Global tokens = declare_tokens(k);
  const Global token_table = k.input("token_table", p.table, {dynamic, p.width});
  std::optional<Global> position_table;
  if (p.positions) position_table = k.input("position_table", p.table, {dynamic, p.width});
  const Global y = k.output("y", p.element, {dynamic, dynamic, p.width});
  const Shape tile = tiling.tile;
  const Value per_sequence = ceil_div(tokens.extent(1), tile.rows);
  k.grid(tokens.extent(0) * per_sequence, ceil_div(p.width, tile.columns));

  const Value sequence = k.program_id(0) / per_sequence;
  const Value position = k.program_id(0) % per_sequence * tile.rows;
  const Value column = k.program_id(1) * tile.columns;
  const Value ids = load_ids(tokens, sequence, position + k.row_indices(tile.rows));
  Value embedded = scaled(p, cast(f32, token_table.load({ids, column}, tile)));
  if (position_table) {
    const Value row =
        p.shifted ? position + k.input("first_position", i32, {1}).load({0}) : position;
    embedded = embedded + cast(f32, position_table->load({row, column}, tile));
  }
  y.store({sequence, position, column}, cast(p.element, embedded));
  return k.finish();
}

Kernel backward_kernel(const EmbeddingBackward& p, const Tiling& tiling) {
  Builder k("embedding_backward", tiling.options());
  const Global tokens = declare_tokens(k);
  const Global d_y = k.input("d_y", p.element, {dynamic, dynamic, p.width});
  const Global d_token_table = k.inout("d_token_table", f32, {dynamic, p.width});
  std::optional<Global> d_position_table;
  if (p.positions) d_position_table = k.inout("d_position_table", f32, {dynamic, p.width});
  const Shape tile = tiling.tile;
  k.grid(ceil_div(tokens.extent(1), tile.rows), ceil_div(p.width, tile.columns));

  const Value position = k.program_id(0) * tile.rows;
  const Value positions = position + k.row_indices(tile.rows);
  const Value column = k.program_id(1) * tile.columns;
  const Variable d_position = k.variable(
      p.positions ? d_position_table->load({position, column}, tile) : k.full({f32, tile}, 0.0F));
  k.loop(0, tokens.extent(0), 1, [&](Value sequence) {
    const Value gradient = cast(f32, d_y.load({sequence, position, column}, tile));
    d_position.set(d_position + gradient);
    if (p.deterministic) return;
    scatter(p, d_token_table.masked(positions < tokens.extent(1)),
            load_ids(tokens, sequence, positions), column, gradient);
  });
  if (p.positions) d_position_table->store({position, column}, d_position);
  return k.finish();
}

// Every program reads all the tokens, and adds those with its own ids in the order that they come.
Kernel ordered_scatter_kernel(const EmbeddingBackward& p, int programs) {
  const Shape row{1, std::min(p.width, 1024)};
  Builder k("embedding_ordered_scatter");
  const Global tokens = declare_tokens(k);
  const Global d_y = k.input("d_y", p.element, {dynamic, dynamic, p.width});
  const Global d_token_table = k.inout("d_token_table", f32, {dynamic, p.width});
  k.grid(programs, ceil_div(p.width, row.columns));

  const Value column = k.program_id(1) * row.columns;
  k.loop(0, tokens.extent(0), 1, [&](Value sequence) {
    k.loop(0, tokens.extent(1), 1, [&](Value position) {
      const Value id = tokens.load({sequence, position});
      k.when(id % programs == k.program_id(0), [&] {
        const Value gradient = cast(f32, d_y.load({sequence, position, column}, row));
        scatter(p, d_token_table, id, column, gradient);
      });
    });
  });
  return k.finish();
}

Tiling choose_tiling(const EmbeddingShape& p, const Target& target, int rows) {
  require_float_matrix("embedding", p.width, p.element);
  return target.is_cpu() ? interpreter_tiling(p.width)
                         : block_tiling(target, p.width, {rows, 256}, 4);
}

}  // namespace

std::vector<Candidate> candidates(const EmbeddingForward& problem, const Target& target) {
  return kernel_candidates(forward_kernel, problem, {choose_tiling(problem, target, 8)});
}

std::vector<Candidate> candidates(const EmbeddingBackward& problem, const Target& target) {
  return tiled_candidates({choose_tiling(problem, target, 4)}, [=](const Tiling& tiling) {
    Plan plan;
    if (problem.positions || !problem.deterministic)
      plan = plan_of(backward_kernel(problem, tiling));
    if (problem.deterministic) {
      plan.kernels.push_back(ordered_scatter_kernel(problem, target.multiprocessors * 2));
    }
    return plan;
  });
}

}  // namespace octile::ops
