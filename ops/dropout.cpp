#include "octile/ops/dropout.h"

#include <algorithm>

#include "octile/compiler/ir/functions.h"
#include "octile/compiler/ir/random.h"
#include "octile/ops/tiling.h"

namespace octile::ops {

using namespace ir;

namespace {

Kernel dropout_kernel(const Dropout& p, const Tiling& tiling) {
  Builder k("dropout", tiling.options());
  const Global x = k.input("x", p.element, {dynamic, p.columns});
  std::optional<Global> residual;
  if (p.residual) residual = k.input("residual", p.element, {dynamic, p.columns});
  const Global y = k.output("y", p.element, {dynamic, p.columns});
  const DropoutMask mask(k);

  const Shape tile = tiling.tile;
  const Value column = assign_strips(k, tiling, x.extent(0), p.columns);
  for_each_tile_in_strip(k, tiling, x.extent(0), [&](Value row) {
    const auto load = [&](const Global& from) { return cast(f32, from.load({row, column}, tile)); };
    // A sheet for each band of rows keeps the places within one from colliding.
    constexpr int kBand = 4096;
    const Value rows = row + k.row_indices(tile.rows);
    const Value kept =
        mask.sheet(rows / kBand)
            .apply(load(x) * mask.scale(), rows, column + k.column_indices(tile.columns));
    y.store({row, column}, cast(p.element, residual ? kept + load(*residual) : kept));
  });
  return k.finish();
}

}  // namespace

DropoutMask::DropoutMask(Builder& k)
    : rate_(k.scalar("dropout_rate", f32)),
      seed_(k.input("dropout_seed", i32, {2}, size_of(i32))) {}

DropoutMask::Sheet DropoutMask::sheet(Value number) const {
  const Value zero = number.builder().full({u32}, 0);
  const auto key = philox({bitcast(u32, number), zero, zero, zero},
                          {bitcast(u32, seed_.load({0})), bitcast(u32, seed_.load({1}))});
  return {key[0], cast(u32, rate_ * 0x1p32F)};
}

Value DropoutMask::scale() const { return select(rate_ < 1.0F, reciprocal(1.0F - rate_), 0.0F); }

// The steps are the plastic number's, which spread a grid evenly.
DropoutMask::Sheet DropoutMask::Sheet::from(const Operand& row, const Operand& column) const {
  Builder& k = offset_.builder();
  return {offset_ + bitcast(u32, row.resolve(k)) * 0xC13FA9A9U +
              bitcast(u32, column.resolve(k)) * 0x91E10DA5U,
          threshold_};
}

// Philox for each element would cost attention several times its softmax. This is a far shorter
// hash, with Chris Wellons's constants.
Value DropoutMask::Sheet::apply(Value values, Value row, Value column) const {
  Value bits = from(row, column).offset_;
  bits = (bits ^ bits >> 16) * 0x7FEB352DU;
  bits = (bits ^ bits >> 15) * 0x846CA68BU;
  return select(bits < threshold_, 0.0F, values);
}

std::vector<Candidate> candidates(const Dropout& problem, const Target& target) {
  const int columns = problem.columns;
  require_float_matrix(Dropout::kName, columns, problem.element);
  const Tiling tiling = target.is_cpu() ? interpreter_tiling(std::min(columns, 1024))
                                        : block_tiling(target, columns, {4, 1024}, 4);
  return kernel_candidates(dropout_kernel, problem, {tiling});
}

}  // namespace octile::ops
