#include "octile/ops/cast.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/support/error.h"
#include "octile/ops/epilogue/emitter.h"
#include "octile/ops/gemm/example.h"
#include "octile/ops/gemm/gemm.h"
#include "octile/ops/matrix_output.h"

namespace octile::ops {
namespace {

using namespace ir;

// A strip is one period wide, and each of its parts is a tile of its own. Both copies are then
// still stored in whole sectors.
std::vector<Tiling> period_tilings(const Cast& p, const Target& target) {
  const int period = p.epilogue.pairs().period;
  if (target.is_cpu()) return {interpreter_tiling(period)};
  const auto tiling = [&](int per_thread, int warps) {
    const int rows = per_thread * warps * kWarpSize / std::bit_ceil<unsigned>(period);
    return block_tiling(target, period, {std::clamp(rows, 1, 256), period}, warps);
  };
  if (!p.transposed_copy) return {tiling(32, 8), tiling(32, 4), tiling(16, 4)};
  return {tiling(64, 4), tiling(32, 8), tiling(64, 8)};
}

// One program's strip of columns, in each part. Pairs divide the strip itself, as StepPlace says.
class Strip {
 public:
  Strip(Builder& k, const Cast& p, const Tiling& tiling, Value rows)
      : k_(k),
        width_(p.columns),
        pairs_(p.epilogue.pairs()),
        tile_(tiling.tile),
        first_(assign_strips(k, tiling, rows,
                             p.columns * (splits_parts(p) ? p.epilogue.gives() : 1))) {
    if (!splits_parts(p)) return;
    only_part_ = first_ / width_;
    first_ = first_ % width_;
  }

  // Calls `write` for all parts at once, or for the one that is this program's.
  void for_own_parts(const std::function<void(std::optional<int> only)>& write) const {
    if (!only_part_) return write({});
    k_.when(*only_part_ == 0, [&] { write(0); }, [&] { write(1); });
  }

  // How many tiles it has in a row of so many parts.
  [[nodiscard]] int tiles(int parts) const {
    return pairs_ ? (pairs_.unpaired() > 0 ? 3 : 2) : parts;
  }
  [[nodiscard]] Shape tile(int part) const {
    return pairs_ ? Shape{tile_.rows, part < 2 ? pairs_.distance : pairs_.unpaired()} : tile_;
  }
  [[nodiscard]] Value column(int part) const {
    return part == 0 ? first_ : first_ + part * (pairs_ ? pairs_.distance : width_);
  }
  [[nodiscard]] bool is_ragged() const { return width_ % tile_.columns != 0; }
  [[nodiscard]] Value inside() const { return first_ + k_.column_indices(tile_.columns) < width_; }
  // What keeps a store out of the next part, where the tensor's own end does not.
  [[nodiscard]] std::optional<Value> mask(int part, int parts) const {
    return is_ragged() && part + 1 < parts ? std::optional(inside()) : std::nullopt;
  }

 private:
  // One tile of blocks fills the registers, so each part of the result has programs of its own.
  static bool splits_parts(const Cast& p) { return p.blocks && p.epilogue.gives() > 1; }

  Builder& k_;
  int width_;
  Pairing pairs_;
  Shape tile_;
  Value first_;
  std::optional<Value> only_part_;
};

// The outputs that are per column. A program sums its whole strip and adds that to memory once,
// unless its tiles lie in different groups.
class ColumnTotals {
 public:
  ColumnTotals(const StepEmitter& steps, const Strip& strip) : strip_(strip) {
    for (const SideTensor& side : steps.side_tensors()) {
      if (!side.is_output || side.kind != SideOperand::Kind::per_column) continue;
      Builder& k = side.tensor.builder();
      for (int part = 0; part < strip.tiles(side.parts); ++part) {
        const Shape row = {1, strip.tile(part).columns};
        totals_.push_back({side, part, k.variable(k.full({f32, row}, 0.0F))});
      }
    }
  }

  void note(const SideTensor& side, int part, Value tile) {
    for (Total& total : totals_) {
      if (total.side.tensor.id() == side.tensor.id() && total.part == part) total.tile = tile;
    }
  }
  // After a tile's stores, which then need not wait for the reduction.
  void add_noted(Value group) {
    for (auto& [side, part, sums, noted] : totals_) {
      if (!noted) continue;
      const Value tile = *std::exchange(noted, {});
      if (side.per_group) {
        side.tensor.atomic(Combiner::add, {group, strip_.column(part)}, sum(tile, 0));
      } else {
        sums.set(sums + sum(tile, 0));
      }
    }
  }
  void finish() const {
    for (const auto& [side, part, sums, tile] : totals_) {
      if (!side.per_group) side.tensor.atomic(Combiner::add, {strip_.column(part)}, sums);
    }
  }

 private:
  struct Total {
    SideTensor side;
    int part;
    Variable sums;
    std::optional<Value> tile;
  };

  const Strip& strip_;
  std::vector<Total> totals_;
};

Kernel cast_kernel(const Cast& p, const Tiling& tiling) {
  Builder k("cast", tiling.options());
  const Shape tile = tiling.tile;
  const int takes = p.epilogue.takes(), gives = p.epilogue.gives();
  const Global x = k.input("x", p.input, {dynamic, std::int64_t{p.columns} * takes});
  const Value inverse_scale =
      p.dequantize ? k.input("x_inverse_scale", f32, {1}).load({0}) : Value();
  const MatrixOutput y(k, tiling, p.output, p.columns * gives,
                       orientation_of(p.plain_copy, p.transposed_copy), p.blocks);
  const StepEmitter steps(k, p.epilogue, {p.activation, p.columns, p.groups > 0});
  std::optional<Global> ends;
  if (p.groups > 0) ends = k.input("group_ends", i32, {p.groups}, size_of(i32));

  const Strip strip(k, p, tiling, x.extent(0));
  ColumnTotals totals(steps, strip);
  const Value rows = ends ? minimum(x.extent(0), ends->load({p.groups - 1})) : x.extent(0);
  // Writes every part of a tile, or `only` one.
  const auto convert = [&](Value row, std::optional<int> only) {
    const Value group = ends ? sum(cast(i32, ends->load({0}, {1, p.groups}) <= row)) : Value();
    PairPlace pairs;
    const StepPlace place{
        .row = row,
        .column = [&](int part, int) { return strip.column(part); },
        .without_overhang =
            [&](Value values, Overhang overhang) {
              if (overhang.rows)
                values = select(k.row_indices(tile.rows) < x.extent(0) - row, values, 0.0F);
              return overhang.columns && strip.is_ragged() ? select(strip.inside(), values, 0.0F)
                                                           : values;
            },
        .load =
            [&](const SideTensor& side, int part) {
              return side.tensor.load(side.origin(group, row, strip.column(part)),
                                      side.shape(strip.tile(part)));
            },
        .write =
            [&](const SideTensor& side, int part, Value values) {
              if (only && part != *only) return;
              if (side.kind != SideOperand::Kind::matrix) return totals.note(side, part, values);
              const std::optional<Value> mask = strip.mask(part, side.parts);
              (mask ? side.tensor.masked(*mask) : side.tensor)
                  .store({row, strip.column(part)}, values);
            },
        .pairs = &pairs};

    Tiles inputs;
    for (int part = 0; part < strip.tiles(takes); ++part) {
      const Value stored = cast(f32, x.load({row, strip.column(part)}, strip.tile(part)));
      inputs.push_back(p.dequantize ? stored * inverse_scale : stored);
    }
    // Past its end, a part reads the next one's columns.
    const auto [results, overhang] =
        steps.apply(inputs, {.columns = p.epilogue.has_parts()}, place);
    for (int part = 0; part < results.size(); ++part) {
      if (only && part != *only) continue;
      const Value values =
          place.without_overhang(results[part], is_fp8(p.output) ? overhang : Overhang());
      y.store(row, strip.column(part), values, strip.mask(part, gives));
    }
    totals.add_noted(group);
  };
  for_each_tile_in_strip(k, tiling, rows, [&](Value row) {
    strip.for_own_parts([&](std::optional<int> only) { convert(row, only); });
  });
  y.finish();
  totals.finish();
  return k.finish();
}

std::vector<Tiling> cast_tilings(const Cast& p, const Target& target) {
  if (p.epilogue.pairs()) return period_tilings(p, target);
  if (p.transposed_copy || p.blocks) {
    std::vector<Tiling> tilings =
        p.blocks ? scale_block_tilings(target, p.blocks.block) : square_tilings(target, p.columns);
    // The last has the fewest elements a thread, which leaves the steps their registers. Its
    // transposed stores are narrow, though, and with two parts to write they cost more.
    const bool is_heavy = p.epilogue.registers() > 0 && p.epilogue.gives() == 1;
    if (is_heavy) std::ranges::reverse(tilings);
    return tilings;
  }
  if (target.is_cpu() || p.epilogue.bytes_read(p.activation) == 0) {
    return wide_tilings(target, p.columns);
  }
  // Each matrix that is read beside `x` adds to a thread's loads.
  const Tiling on_four = block_tiling(target, p.columns, {16, 256}, 4);
  const Tiling on_eight = block_tiling(target, p.columns, {16, 256}, 8);
  return {p.epilogue.has_parts() ? on_eight : on_four, on_four, on_eight};
}

Kernel transpose_kernel(const TransposeMatrix& p, const Tiling& tiling) {
  Builder k("transpose", tiling.options());
  const Global x = k.input("x", p.element, {dynamic, p.columns});
  const Global y = k.output("y", p.element, {p.columns, dynamic});

  const Value column = assign_strips(k, tiling, x.extent(0), p.columns);
  Value rows = x.extent(0);
  if (p.skips_padding) rows = minimum(rows, k.input("real_rows", i32, {1}, size_of(i32)).load({0}));
  for_each_tile_in_strip(k, tiling, rows, [&](Value row) {
    y.store({column, row}, transpose(x.load({row, column}, tiling.tile)));
  });
  return k.finish();
}

}  // namespace

bool parts_hold_whole_blocks(const Cast& p) {
  return !p.blocks || p.epilogue.gives() == 1 || p.columns % p.blocks.block.columns == 0;
}

std::vector<Candidate> candidates(const Cast& problem, const Target& target) {
  require_float_matrix(Cast::kName, problem.columns, problem.input);
  require_floats(Cast::kName, problem.output);
  require(problem.plain_copy || problem.transposed_copy, "a cast must write at least one copy");
  require_floats(Cast::kName, problem.activation);
  validate(problem.blocks, problem.output);
  require(parts_hold_whole_blocks(problem), "a cast's parts of {} columns would share blocks of {}",
          problem.columns, problem.blocks.block.columns);
  if (const Pairing pairs = problem.epilogue.pairs()) {
    require(problem.columns % pairs.period == 0,
            "the epilogue pairs columns within each {}, which does not divide {}", pairs.period,
            problem.columns);
    require(!problem.blocks, "a cast whose epilogue has pairs writes no block scales");
  }
  std::vector<Tiling> tilings = cast_tilings(problem, target);
  for (Tiling& tiling : tilings) {
    // The rows of a tile must be of one group.
    if (problem.groups > 0) tiling.tile.rows = std::gcd(tiling.tile.rows, kGroupAlignment);
  }
  return kernel_candidates(cast_kernel, problem, tilings);
}

ExampleData example_data(const Cast& problem, std::string_view name, const TensorLookup& tensor) {
  if (name != "group_ends") return {};
  return {group_ends(std::vector(problem.groups, 1.0), tensor("x").extents[0])};
}

std::vector<Candidate> candidates(const TransposeMatrix& problem, const Target& target) {
  require_float_matrix(TransposeMatrix::kName, problem.columns, problem.element);
  return kernel_candidates(transpose_kernel, problem, square_tilings(target, problem.columns));
}

}  // namespace octile::ops
