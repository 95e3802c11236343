#include "octile/ops/attention/foreign_rows.h"

#include "octile/compiler/ir/functions.h"

namespace octile::ops::attention {

using namespace ir;

void RowEraser::erase(const std::vector<SharedTile>& tiles, Value real, int axis) const {
  constexpr int kRows = 8;  // at a time, which takes few registers
  Builder& k = real.builder();
  const Shape shape = tiles.front().shape();
  k.when(real < shape[axis], [&] {
    const Value first = (axis == 0 ? maximum(real, 0) / kRows + consumer_ : consumer_) * kRows;
    for (const SharedTile& tile : tiles) {
      k.loop(first, shape.rows, consumers_ * kRows, [&](Value row) {
        const SharedTile part = tile.rows(row, kRows);
        const Value tokens =
            axis == 0 ? k.row_indices(kRows) + row : k.column_indices(shape.columns);
        const Value kept = select(tokens < real, part.load(), 0.0F);
        k.sync();
        part.store(kept);
      });
    }
    barrier_.publish();
    barrier_.collect();
  });
}

void RowWriter::store(Value real_rows, const std::vector<Result>& results) const {
  const auto directly = [&] {
    for (const Result& result : results) store_directly(real_rows, result);
  };
  const auto by_tma = [&] {
    for (const auto& [tensor, at, tile] : results) writer_.store(tensor, at, tile);
    writer_.flush();
  };
  if (!has_tma_ || !staged_) return directly();
  if (!ragged_) return by_tma();
  // TMA clips only at the end of a tensor.
  real_rows.builder().when(real_rows >= results.front().tile.shape().rows, by_tma, directly);
}

void RowWriter::store_directly(Value real_rows, const Result& result) const {
  const auto& [tensor, origin, tile] = result;
  const Shape shape = tile.shape();
  const Global real =
      ragged_ ? tensor.masked(tile.builder().row_indices(shape.rows) < real_rows) : tensor;
  // A wider store would be coalesced through shared memory, which the rings have used up.
  const Shape strip{shape.rows, has_tma_ ? 16 : shape.columns};
  for (int column = 0; column < shape.columns; column += strip.columns) {
    Index at = origin;
    at.back() = at.back().resolve(tile.builder()) + column;
    real.store(at, slice(tile, 0, column, strip));
  }
}

Kernel zero_padding(const AttentionShape& p, const std::vector<Output>& outputs) {
  constexpr int kRows = 256, kRowsAtOnce = 32, kHeads = 4;  // of a program
  Builder k("attention_zero_padding");
  const Layout layout = Layout::of(k, p);
  const Global& q = layout.tensor(Side::queries);
  const Value blocks = ceil_div(maximum(q.extent(2), layout.tensor(Side::keys).extent(2)), kRows);
  k.grid(q.extent(0) * blocks, ceil_div(q.extent(1), kHeads));

  const Value batch = k.program_id(0) / blocks, top = k.program_id(0) % blocks * kRows;
  const Value first_head = k.program_id(1) * kHeads;
  for (const Output& output : outputs) {
    const Global tensor = k.output(output.name, output.element, head_extents(p));
    const Span real = layout.real_rows(batch, output.side);
    const Value end = real.first + real.length, bottom = minimum(top + kRows, tensor.extent(2));
    k.when((top < real.first) | (bottom > end), [&] {
      k.loop(top, bottom, kRowsAtOnce, [&](Value row) {
        const Value rows = row + k.row_indices(kRowsAtOnce);
        const Global padding = tensor.masked((rows < real.first) | (rows >= end));
        k.loop(first_head, minimum(first_head + kHeads, tensor.extent(1)), 1, [&](Value head) {
          padding.store({batch, head, row, 0},
                        k.full({output.element, {kRowsAtOnce, p.head_size}}, 0));
        });
      });
    });
  }
  return k.finish();
}

}  // namespace octile::ops::attention
