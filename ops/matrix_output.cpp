#include "octile/ops/matrix_output.h"

#include "octile/compiler/ir/functions.h"

namespace octile::ops {

using namespace ir;

MatrixOutput::MatrixOutput(Builder& k, const Tiling& tiling, DType element, int columns,
                           Orientation orientation)
    : element_(element) {
  if (orientation != Orientation::transposed) plain_ = k.output("y", element, {dynamic, columns});
  if (orientation != Orientation::plain) {
    transposed_ = k.output("y_transposed", element, {columns, dynamic});
  }
  if (!is_fp8(element)) return;

  const ScalingSlot slot(k, "y");
  // A warp that has a row to itself can keep that row's maximum without a barrier.
  const bool by_row = tiling.tile.rows == tiling.warps;
  const Variable amax = k.variable(k.full({f32, {by_row ? tiling.tile.rows : 1, 1}}, 0.0F));
  scaled_ = Scaled{slot, slot.scale(), by_row ? 1 : kBothAxes, amax};
}

void MatrixOutput::store(Value row, Value column, Value values) const {
  const Value stored = cast(element_, scaled_ ? values * scaled_->scale : values);
  if (plain_) plain_->store({row, column}, stored);
  if (transposed_) transposed_->store({column, row}, transpose(stored));
  if (scaled_) scaled_->amax.set(maximum(scaled_->amax, max(abs(values), scaled_->axis)));
}

void MatrixOutput::finish() const {
  if (scaled_) scaled_->slot.record(max(scaled_->amax));
}

}  // namespace octile::ops
